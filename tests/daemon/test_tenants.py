"""Tenants on files and topics, and in the commands that open a state."""

import json
from pathlib import Path

import msgspec
import pytest

from streamxml.codecs.settings import FieldMapping
from tests.cli.commands import streamxml
from tests.daemons import SMALL_FLAGS, drain, events, read_lines, saved_engine, write_lines

START = 1_700_000_000
SECRET = "zanzibar"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def of(tenant, count, start=0):
    """Every tenant has the same ids and texts, and labels that end in its name."""
    return [
        x | {"labels": [f"{x['labels'][0]} of {tenant}"], "org": tenant, "ts": START + n}
        for n, x in enumerate(events(count, start), start)
    ]


def carry_on(records, *flags, **details):
    write_lines(Path("log.jsonl"), records, "a")
    files = "--input", "log.jsonl", "--output", "out.jsonl", "--dead-letter-file", "dead.jsonl"
    flags = flags or ("--tenant-field", "org")
    return streamxml("run", *SMALL_FLAGS, *files, "--state", "state", *flags, **details)


def inspect(*flags):
    return json.loads(streamxml("inspect", "--state", "state", "--json", *flags).stdout)


def best(tenant, text="word1 other1"):
    printed = streamxml("predict", "--state", "state", "--tenant", tenant, text).stdout
    return [scored["label"] for scored in json.loads(printed)["predictions"][:1]]


def saved_bytes():
    return b"".join(path.read_bytes() for path in Path("state").rglob("*") if path.is_file())


def test_a_file_with_tenants_is_learned_resumed_inspected_and_asked():
    carry_on([*of("a", 100), *of(7, 50), {"id": 1, "text": "word1"}], status=0)
    carry_on([{"id": 1, "text": "word2", "org": "a"}, {"id": 1, "labels": ["x"], "tenant": "a"}])
    published = read_lines(Path("out.jsonl"))
    assert [x["tenant"] for x in published] == ["a"] * 100 + [7] * 50 + ["a"]
    assert "no tenant in 'org'" in Path("dead.jsonl").read_text()
    assert (best("a"), best("7"), best("new")) == (["label1 of a"], ["label1 of 7"], [])
    assert [(x["tenant"], x["learned"]) for x in inspect()["tenants"]] == [("a", 101), ("7", 50)]
    own = inspect("--tenant", "7")
    assert (own["learned"], own["labels"]) == (50, 8)
    assert "of a" not in json.dumps(own)
    assert "Tenants: the largest 2 of 2" in streamxml("inspect", "--state", "state").stdout
    assert "P@1" in streamxml("inspect", "--state", "state", "--tenant", "a").stdout
    unknown = streamxml("inspect", "--state", "state", "--tenant", "b", status=3)
    assert "no tenant 'b'" in unknown.output
    carry_on(of("c", 1), "--top-k", "3")  # The state remembers the field.
    assert read_lines(Path("out.jsonl"))[-1]["tenant"] == "c"


def test_a_table_names_its_tenants_in_a_column():
    rows = [f"{x['org']},{x['text']},{x['labels'][0]}" for x in of("a", 60) + of("b", 60)]
    Path("t.csv").write_text("\n".join(["org,text,labels", *rows]))
    flags = "t.csv", "--tenant-field", "org", "--json", "--model", "fast"
    held_out = json.loads(streamxml("evaluate", *flags, "--test", "t.csv").stdout)
    delayed = json.loads(streamxml("evaluate", *flags, "--delay", "5").stdout)
    assert (held_out["labels"], held_out["metrics"]["P@1"]) == (16, 1)
    assert (delayed["scored"], delayed["joins"]["joined"]) == (120, 120)
    refused = streamxml("evaluate", "t.csv", "--tenant-field", "team", status=3)
    assert "there is no column 'team'" in refused.output


def test_label_commands_need_their_tenant():
    carry_on(of("a", 100) + of("b", 100))
    rename = "labels", "rename", "label1 of a", "first", "--state", "state"
    assert "see --tenant" in streamxml(*rename, status=2).output
    streamxml(*rename, "--tenant", "a")
    assert (best("a"), best("b")) == (["first"], ["label1 of b"])
    assert inspect()["renamed"] == {"a: label1 of a": "first"}
    assert inspect("--tenant", "b")["renamed"] == {}


def test_a_forgotten_tenant_leaves_the_state_and_stays_out_of_replays():
    carry_on(of("a", 100) + of(SECRET, 100) + [{"id": 1, "text": SECRET, "org": SECRET}])
    streamxml("labels", "describe", "x", SECRET, "--state", "state", "--tenant", SECRET)
    write_lines(Path("log.jsonl"), of(SECRET, 10, 100), "a")
    assert SECRET.encode() in saved_bytes()
    streamxml("forget", "--state", "state", "--tenant", SECRET)
    assert SECRET.encode() not in saved_bytes()
    carry_on(of("a", 20, 100))
    streamxml("undo", "--state", "state", "--from", START + 10, "--until", START + 20)
    assert SECRET.encode() not in saved_bytes()
    assert (best("a"), best(SECRET)) == (["label1 of a"], [])
    carry_on(of(SECRET, 5, 200))
    assert [(x["tenant"], x["learned"]) for x in inspect()["tenants"]] == [("a", 110), (SECRET, 5)]


def test_forgetting_an_id_leaves_other_tenants_items_of_that_id():
    carry_on(of("a", 50) + of("b", 50))
    assert "see --tenant" in streamxml("forget", "--state", "state", "e3", status=3).output
    streamxml("forget", "--state", "state", "--tenant", "b", "e3")
    assert [(x["tenant"], x["learned"]) for x in inspect()["tenants"]] == [("a", 50), ("b", 49)]


def test_on_a_topic_commands_and_deletions_are_their_tenants(broker, kafka):
    topic = broker.topic()
    waiting = [{"id": 1, "text": "word1", "org": tenant} for tenant in "ab"]
    broker.send(topic, of("a", 60) + of("b", 60) + waiting)
    mapping = FieldMapping(tenant="org")
    drain(kafka, topic, Path("state"), mapping=mapping)
    retire = {"action": "retire", "label": "label1 of a"}
    commands = retire, retire | {"tenant": "a"}
    broker.send(f"{topic}.control", map(msgspec.json.encode, commands))
    for key in b'{"org": "a", "id": 1}', b"1":
        broker.send(topic, [None], key=key)
    drain(kafka, topic, Path("state"), mapping=mapping)
    reasons = sorted(
        x.header("streamxml.reason").decode() for x in broker.read(f"{topic}.dead-letter")
    )
    assert [reason[:18] for reason in reasons] == ["no tenant is given", "the deletion has n"]
    assert best("a") != ["label1 of a"]
    assert [id[-1] for id, _ in saved_engine("state").held_items()] == ["1"]
    assert saved_engine("state").report().joins["forgotten"] == 1
