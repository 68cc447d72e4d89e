"""How the daemon keeps its state, and when it gives up."""

from pathlib import Path
from typing import Any

import msgspec

from streamxml.errors import SettingsError
from streamxml.state.checkpoint import Origin
from streamxml.state.retention import Retention


class LearnerSettings(msgspec.Struct, frozen=True, kw_only=True):
    state: Path | None = None
    state_is_cache: bool = False
    """Whether `state` only holds working copies, since the state itself is the published one."""
    snapshot_interval: float = 300.0
    keep_snapshots: int = 3
    undo_window: float = 86_400.0
    """The seconds for which a few snapshots beyond the newest reach back."""
    publish_snapshots: str | None = None
    """A path or URL to copy each snapshot to, for replicas."""
    restore: bool = False
    """Whether a state with no snapshot fetches the newest that was published."""
    storage_options: dict[str, Any] = {}
    max_refused: float = 0.95
    """The share of refused records above which the stream is taken to be the wrong one."""
    origin: Origin = Origin()
    """Where the inputs are, which is saved so that `undo` and `forget` can read them again."""
    fence_file: Path | None = None

    def __post_init__(self) -> None:
        if self.snapshot_interval <= 0:
            raise SettingsError(f"snapshot_interval must be above 0, not {self.snapshot_interval}")
        if self.keep_snapshots < 1:
            raise SettingsError(f"keep_snapshots must be 1 or more, not {self.keep_snapshots}")
        if not 0 <= self.max_refused <= 1:
            raise SettingsError(f"max_refused must be from 0 to 1, not {self.max_refused}")
        if self.publish_snapshots and not self.state:
            raise SettingsError("--publish-snapshots needs --state")
        if self.restore and not self.publish_snapshots:
            raise SettingsError("--restore needs --publish-snapshots, which says where from")

    @property
    def retention(self) -> Retention:
        return Retention(self.keep_snapshots, self.undo_window)

    def __repr__(self) -> str:
        return f"LearnerSettings({self.state!r})"  # never the store's secrets
