"""The snapshot reader gives back what was written, or refuses clearly."""

import json
import struct

import numpy as np
import pytest
from crc32c import crc32c
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from streamxml.errors import StateError
from streamxml.state import format
from streamxml.state.checkpoint import Checkpoint, Position

CHECKPOINT = Checkpoint({"t/0": Position(7, "id")}, {"labels": "tags"})
DTYPES = st.sampled_from(["u1", "i4", "u8", "f2", "f4", "f8", "?"])
ARRAYS = st.dictionaries(
    st.text(max_size=8), npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0)), max_size=4
)
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=4) | st.sampled_from(["O", "<U3", ">f4", "f4,,"]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)
seeded = settings(derandomize=True, deadline=None, max_examples=150)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("format") / "file"


def written(path, arrays):
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        format.write(file, format.Manifest(1.5, CHECKPOINT), arrays)
    return path.read_bytes()


def contents(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


def rewrite(path, change):
    """Change the manifest, and make its checksum right again."""
    data = path.read_bytes()
    offset = format.PREAMBLE.unpack_from(data)[3]
    fields = json.loads(data[offset:])
    change(fields)
    manifest = json.dumps(fields).encode()
    preamble = format.PREAMBLE.pack(
        format.MAGIC, format.VERSION, crc32c(manifest), offset, len(manifest)
    )
    path.write_bytes(preamble + data[len(preamble) : offset] + manifest)


@seeded
@given(ARRAYS)
def test_any_arrays_come_back_aligned_and_writable(path, arrays):
    written(path, arrays)
    manifest, loaded = format.read(path)
    assert (manifest.checkpoint, manifest.created) == (CHECKPOINT, 1.5)
    assert contents(loaded) == contents(arrays)
    assert all(a.flags.writeable and a.ctypes.data % 64 == 0 for a in loaded.values() if a.size)


@seeded
@given(ARRAYS, st.data())
def test_a_damaged_file_is_refused_or_still_right(path, arrays, data):
    whole = written(path, arrays)
    sections = [section.offset for section in format.read_manifest(path).sections.values()]
    near = data.draw(st.sampled_from([0, *sections, max(len(whole) - 200, 0)]))
    start = near + data.draw(st.integers(0, 200))
    removed, added = data.draw(st.sampled_from([(1, 1), (8, 8), (len(whole), 0), (0, 1), (1, 0)]))
    patch = data.draw(st.binary(min_size=added, max_size=added))
    path.write_bytes(whole[:start] + patch + whole[start + removed :])
    try:
        manifest, loaded = format.read(path)
    except StateError as refusal:
        assert str(path) in str(refusal)
    else:
        assert (manifest.checkpoint, contents(loaded)) == (CHECKPOINT, contents(arrays))


@seeded
@given(st.sampled_from(["dtype", "shape", "offset", "checksum"]), JSON)
def test_a_well_sealed_but_senseless_manifest_never_yields_other_bytes(path, field, value):
    weights = np.arange(1, 25, dtype=np.float32)
    written(path, {"weights": weights})
    rewrite(path, lambda fields: fields["sections"]["weights"].update({field: value}))
    try:
        loaded = format.read(path)[1]["weights"]
    except format.DamagedSnapshot as refusal:
        assert str(path) in str(refusal)
    else:
        assert loaded.tobytes() == weights.tobytes()


def test_writing_to_loaded_arrays_leaves_the_file_alone(path):
    whole = written(path, {"a": np.ones(10)})
    format.read(path)[1]["a"][:] = 5
    assert path.read_bytes() == whole


def test_untouched_memory_takes_no_disk(path):
    written(path, {"a": np.zeros(1 << 24, np.uint8)})
    assert path.stat().st_blocks * 512 < 1 << 20


def test_a_later_format_is_named_and_not_taken_for_damage(path):
    whole = written(path, {})
    path.write_bytes(whole[:8] + struct.pack("<I", 99) + whole[12:])
    with pytest.raises(StateError, match="has format 99") as refusal:
        format.read(path)
    assert not isinstance(refusal.value, format.DamagedSnapshot)


def test_an_earlier_format_is_migrated(path, monkeypatch):
    written(path, {"old": np.ones(3)})
    monkeypatch.setitem(
        format.MIGRATIONS, format.VERSION, lambda was: (was[0], {"new": was[1]["old"] * 2})
    )
    monkeypatch.setattr(format, "VERSION", format.VERSION + 1)
    assert format.read(path)[1]["new"].tolist() == [2, 2, 2]
