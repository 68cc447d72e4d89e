import random
from pathlib import Path

import pytest

from streamxml.engine.engine import Engine
from streamxml.errors import StateError
from streamxml.events.event import Event
from streamxml.items.database import ItemDatabase
from tests.engine.helpers import (
    feed,
    feedback,
    fingerprint,
    gains,
    item,
    joins,
    labelled,
    restarted,
    settings,
    tombstone,
    trained,
)

SMALL = 40_000


def test_items_on_disk_fare_as_those_in_memory():
    rng, events = random.Random(0), labelled(1500)
    inputs = [Event(event.id, event.text) for event in events]
    inputs += [feedback(event.id, *event.labels) for event in events]
    inputs += [feedback(event.id, "fish") for event in events[:100]]
    inputs += [tombstone(event.id) for event in events[100:150]]
    rng.shuffle(inputs)
    roomy, tight = Engine(settings()), Engine(settings(hold_memory=SMALL, memory=29 << 20))
    for start in range(0, len(inputs), 700):
        part = inputs[start : start + 700]
        assert feed(tight, part) == feed(roomy, part)
        tight = restarted(tight)
    assert tight.items_on_disk > 1000 and not roomy.items_on_disk
    assert tight.report().published.total == roomy.report().published.total
    assert (joins(tight), tight.report().held) == (joins(roomy), roomy.report().held)


def test_items_on_disk_expire_and_leave_nothing_behind():
    engine = Engine(settings(hold_memory=SMALL, hold_seconds=1000))
    feed(engine, [item(n, ts=n) for n in range(900)])
    assert engine.report().held_disk_bytes > 0 == sum(joins(engine).values())
    feed(engine, [item("last", ts=2000)])
    assert (joins(engine), engine.report().held_disk_bytes) == ({"expired": 900}, 0)
    assert not list(engine.database._rocks.keys())


@pytest.mark.parametrize(("confirm_after", "outcome"), [(None, "expired"), (500, "confirmed")])
def test_what_falls_due_in_a_gap_passes_through_memory_in_parts(
    monkeypatch, confirm_after, outcome
):
    def across_a_gap():
        fields = {"hold_memory": SMALL, "hold_seconds": 1000, "confirm_after": confirm_after}
        engine = trained(**fields)
        feed(engine, [item(n, ts=n / 100) for n in range(2000)])
        feed(engine, [item(f"recent{n}", ts=490.0) for n in range(100)])
        sizes, write = [], engine.database.write
        engine.database.write = lambda changes: (sizes.append(len(changes)), write(changes))
        after = [item("next", ts=1200.0), *(feedback(f"recent{n}", "fish") for n in range(100))]
        published = feed(engine, [item("before", ts=491.0), *after])
        return max(sizes), joins(engine), published, fingerprint(engine)

    largest_at_once, *at_once = across_a_gap()
    monkeypatch.setattr("streamxml.items.store.MAX_SWEPT_BYTES", SMALL)
    largest_in_parts, *in_parts = across_a_gap()
    assert largest_in_parts < 300 < 1900 < largest_at_once
    assert in_parts == at_once
    assert at_once[0][outcome] > 1900


def test_a_full_disk_drops_joined_items_then_orphans_then_the_oldest_that_wait():
    engine = Engine(settings(hold_memory=SMALL, hold_disk=200_000))
    feed(engine, [item(f"waiting{n}") for n in range(100)])
    feed(engine, [feedback(f"orphan{n}", "x") for n in range(100)])
    feed(engine, [x for n in range(100) for x in (item(f"joined{n}"), feedback(f"joined{n}", "x"))])
    first_loss = {}
    for n in range(700):
        feed(engine, [item(n)])
        report = engine.report()
        assert report.held_disk_bytes <= 200_000 + SMALL
        full = {"joined": 100, "orphan": 100, "waiting": 101 + n}
        for state, count in report.held_by_state.items():
            if count < full[state]:
                first_loss.setdefault(state, report.held_by_state)
    assert list(first_loss) == ["joined", "orphan", "waiting"]
    assert first_loss["orphan"]["joined"] == first_loss["waiting"]["orphan"] == 0
    assert joins(engine)["unmatched"] == 100 and joins(engine)["evicted"] > 100
    assert gains(engine, [feedback("waiting0", "x"), feedback(699, "x")])[0] == 1


def test_a_saved_folder_stays_as_it_was(tmp_path):
    engine = Engine(settings(hold_memory=SMALL), database=ItemDatabase(tmp_path / "work"))
    feed(engine, [item(n) for n in range(500)])
    meta, arrays = engine.state()
    arrays = {name: array.copy() for name, array in arrays.items()}
    engine.database.save(tmp_path / "saved")
    for _ in range(2):
        assert gains(engine, [feedback(n, "bread") for n in range(500)])[0] == 500
        engine.database.compact()
        engine.database.close()
        database = ItemDatabase(tmp_path / "work", tmp_path / "saved")
        engine = Engine.from_state(meta, arrays, database=database)


def test_no_file_is_made_while_items_fit_in_memory(tmp_path):
    engine = Engine(settings(), database=ItemDatabase(tmp_path / "work"))
    feed(engine, [item(n) for n in range(500)])
    assert not list(tmp_path.iterdir())


def test_a_temporary_folder_goes_with_its_engine():
    engine = Engine(settings(hold_memory=SMALL))
    feed(engine, [item(n) for n in range(500)])
    folder = Path(engine.database._rocks.path())
    assert folder.is_dir()
    del engine
    assert not folder.exists()


def test_a_forgotten_item_is_in_no_file(tmp_path):
    secret = random.Random(0).randbytes(40).hex()
    engine = Engine(settings(hold_memory=SMALL))
    feed(engine, [Event("private", secret), *(item(n) for n in range(500))])

    def saved_bytes(name):
        engine.database.save(tmp_path / name)
        return b"".join(path.read_bytes() for path in (tmp_path / name).iterdir())

    assert secret[10:26].encode() in saved_bytes("before")
    assert engine.forget(["private", "absent"]) == 1
    assert secret[10:26].encode() not in saved_bytes("after")


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    engine = Engine(settings(hold_memory=SMALL), database=ItemDatabase(tmp_path / "file" / "items"))
    with pytest.raises(StateError, match=r"cannot keep the held items in .*file/items"):
        feed(engine, [item(n) for n in range(500)])


def test_items_are_not_lost_in_silence_when_their_folder_is_missing():
    engine = Engine(settings(hold_memory=SMALL))
    feed(engine, [item(n) for n in range(500)])
    without_folder = Engine.from_state(*engine.state())
    with pytest.raises(StateError, match="held items on disk"):
        feed(without_folder, [feedback(0, "bread")])
