"""Which labels a learner keeps, when several share them out.

One-against-all models can be trained label by label, as in DiSMEC (Babbar and Schölkopf, 2017).
"""

import re
import zlib

import msgspec

from streamxml.errors import SettingsError

MAX_SHARDS = 4096


class LabelShard(msgspec.Struct, frozen=True, order=True):
    index: int
    """From 0."""
    count: int

    @classmethod
    def parse(cls, text: str) -> "LabelShard":
        """Read `I/N`. People count from 1 and schedulers from 0, so `N/N` is `0/N`."""
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
        if not match:
            raise SettingsError(f"a label shard is written I/N, such as 1/4, not {text!r}")
        index, count = map(int, match.groups())
        if not 1 <= count <= MAX_SHARDS:
            raise SettingsError(
                f"there can be from 1 to {MAX_SHARDS:,} label shards, not {count:,}"
            )
        if index > count:
            raise SettingsError(f"there is no label shard {index} of {count}")
        return cls(index % count, count)

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @property
    def suffix(self) -> str:
        """For the names of its own group and topics."""
        return f".shard-{self.index}-of-{self.count}"

    def is_home_of(self, name: str) -> bool:
        return zlib.crc32(name.encode()) % self.count == self.index
