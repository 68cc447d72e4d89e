from contextlib import nullcontext

import pytest

from streamxml.errors import InputError
from streamxml.events.record import Record
from streamxml.service.refusals import RefusalGuard
from streamxml.transport.base import RecordBatch


@pytest.mark.parametrize("size", [1, 7, 99, 1000])
@pytest.mark.parametrize(("bad", "stops"), [(95, False), (96, True)])
def test_whether_a_stream_is_the_wrong_one_does_not_depend_on_its_batches(size, bad, stops):
    values = [b"[]"] * bad + [b'{"text": "a", "labels": []}'] * 900
    records = [Record(n, f"t/0/{n}", value) for n, value in enumerate(values)]
    guard = RefusalGuard(0.95)
    with pytest.raises(InputError, match="96 of the last 100") if stops else nullcontext():
        for start in range(0, len(records), size):
            batch = RecordBatch("t/0", records[start : start + size], start + size)
            guard.count(batch, {n: "no" for n, x in enumerate(batch.records) if x.value == b"[]"})
