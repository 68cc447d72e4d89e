"""Where an encoder's files come from: a folder, or a repository on Hugging Face."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
)

from streamxml.errors import SettingsError


class Source:
    """A folder, or else `owner/repository` with an optional `@revision`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = Path(name).expanduser()

    def find(self, file: str) -> Path | None:
        """Return a file's local path, or None if there is no such file."""
        if not self._folder.is_dir():
            return self._download(file)
        path = self._folder / file
        return path if path.is_file() else None

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise SettingsError(f"the encoder {self.name} has no {file}")

    def json(self, file: str) -> Any:
        """Return a JSON file's content, which is empty if there is no such file."""
        path = self.find(file)
        return json.loads(path.read_bytes()) if path else {}

    def _download(self, file: str) -> Path | None:
        repository, _, revision = self.name.partition("@")
        try:
            return Path(hf_hub_download(repository, file, revision=revision or None))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            if self._known_absent(repository, revision, file):
                return None
            raise SettingsError(
                f"the encoder {repository} is not in {constants.HF_HUB_CACHE}, and cannot be "
                f"downloaded: {error.__cause__ or 'this machine is offline'}. Copy that cache "
                "from a machine that has run it, or give a folder as the encoder"
            ) from error
        except (HfHubHTTPError, HFValidationError) as error:
            raise SettingsError(
                "the encoder must be minilm, static, a folder or a Hugging Face repository, and "
                f"{self.name!r} is none that can be read: {str(error).strip().splitlines()[0]}"
            ) from error

    @staticmethod
    def _known_absent(repository: str, revision: str, file: str) -> bool:
        """Return whether the cache remembers that the repository lacks this file."""
        return try_to_load_from_cache(repository, file, revision=revision or None) is not None
