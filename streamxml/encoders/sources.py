"""Where an encoder's files come from: a folder, or a repository on Hugging Face."""

import json
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download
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
        self._failure: str | None = None
        """Why the hub gave no answer. From then on only the cache is used. Weights are fetched
        last, so a cache that has them has every other file too."""

    def find(self, file: str) -> Path | None:
        """Return a file's local path, or None if there is no such file."""
        if not self._folder.is_dir():
            return self._download(file)
        path = self._folder / file
        return path if path.is_file() else None

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        if self._failure:
            raise SettingsError(
                f"the encoder {self.name} is not in {constants.HF_HUB_CACHE}, and cannot be "
                f"downloaded: {self._failure}. Copy that cache from a machine that has run it, "
                "or give a folder as the encoder"
            )
        raise SettingsError(f"the encoder {self.name} has no {file}")

    def json(self, file: str) -> Any:
        """Return a JSON file's content, which is empty if there is no such file."""
        path = self.find(file)
        return json.loads(path.read_bytes()) if path else {}

    def _download(self, file: str) -> Path | None:
        repository, _, revision = self.name.partition("@")
        offline = self._failure is not None
        try:
            return Path(
                hf_hub_download(
                    repository, file, revision=revision or None, local_files_only=offline
                )
            )
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError as error:
            response = getattr(error.__cause__, "response", None)
            # A mirror's 404 lacks the header by which the library knows an absent file.
            if not offline and getattr(response, "status_code", None) != HTTPStatus.NOT_FOUND:
                self._failure = str(error.__cause__ or "this machine is offline").partition("\n")[0]
            return None
        except (HfHubHTTPError, HFValidationError) as error:
            raise SettingsError(
                "the encoder must be minilm, static, a folder or a Hugging Face repository, and "
                f"{self.name!r} is none that can be read: {str(error).strip().splitlines()[0]}"
            ) from error
