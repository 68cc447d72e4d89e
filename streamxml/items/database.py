"""Keys and values in RocksDB, saved as hard links to its immutable files."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streamxml.errors import StateError

MIB = 1 << 20
MAX_WRITE_BUFFER = 8 * MIB
"""A snapshot waits for this much to be written."""
MAX_OPEN_FILES = 256
BLOOM_BITS = 10


class ItemDatabase:
    """Opens when it is first used, so that a stream whose items fit in memory makes no file.

    Args:
        folder: Where to work. It is emptied first. By default, a temporary folder.
        saved: A folder that `save` made, to start from. It is not changed.
    """

    def __init__(self, folder: Path | None = None, saved: Path | None = None) -> None:
        self.memory = 16 * MIB
        """Bytes for its buffers and caches."""
        self._folder = folder
        self._saved = saved
        self._rocks: Any = None

    def open(self) -> None:
        """Take the saved files over now, so that their folder may be deleted."""
        if self._saved is not None:
            with self._using():
                pass

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        with self._using() as rocks:
            return rocks.get(keys)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """Set each key to its value, or delete it for None."""
        import rocksdict

        batch = rocksdict.WriteBatch(raw_mode=True)
        options: Any = rocksdict.WriteOptions()  # Its type stub has methods for attributes.
        options.disable_wal = True  # Recovery starts from a snapshot, and replays the input.
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        with self._using() as rocks:
            rocks.write(batch, options)

    def compact(self) -> None:
        """Rewrite the files without the values that were deleted or replaced."""
        import rocksdict

        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        with self._using() as rocks:
            rocks.compact_range(None, None, options)

    def save(self, target: Path) -> None:
        """Make a folder that holds the present contents, synced to disk."""
        import rocksdict

        with self._using() as rocks:
            rocks.flush()
            rocksdict.Checkpoint(rocks).create_checkpoint(str(target))

    def close(self) -> None:
        """Delete the working folder, and with it all that was not saved."""
        if self._rocks is not None:
            self._rocks = None
            self._clean_up()

    @contextmanager
    def _using(self) -> Iterator[Any]:
        try:
            if self._rocks is None:
                self._start()
            yield self._rocks
        except Exception as error:  # rocksdict raises Exception itself.
            place = self._folder or tempfile.gettempdir()
            raise StateError(f"cannot keep the held items in {place}: {error}") from error

    def _start(self) -> None:
        import rocksdict

        folder = self._folder or Path(tempfile.mkdtemp(prefix="streamxml-items-"))
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True)
        for file in self._saved.iterdir() if self._saved else ():
            # Table files never change, so they can be shared wherever a link can reach.
            shared = file.suffix == ".sst" and file.stat().st_dev == folder.stat().st_dev
            (os.link if shared else shutil.copyfile)(file, folder / file.name)
        self._rocks = rocksdict.Rdict(str(folder), _options(self.memory))
        self._clean_up = weakref.finalize(self, _remove, self._rocks, folder)


def _options(memory: int) -> Any:
    """Indexes and filters are cached in pieces, so that memory does not grow with the contents."""
    import rocksdict

    write_buffer = min(memory // 4, MAX_WRITE_BUFFER)
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(rocksdict.Cache(memory - 2 * write_buffer))
    table.set_bloom_filter(BLOOM_BITS, False)
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_cache_index_and_filter_blocks(True)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_size(write_buffer)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_max_open_files(MAX_OPEN_FILES)
    options.set_keep_log_file_num(1)
    options.set_max_log_file_size(MIB)
    return options


def _remove(rocks: Any, folder: Path) -> None:
    with suppress(Exception):  # Nothing in the folder is needed any more.
        rocks.close()
    shutil.rmtree(folder, ignore_errors=True)
