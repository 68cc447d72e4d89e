"""Label shards through the commands: on files, and on the real broker."""

import json
import shutil

import pytest

from streamxml import Classifier
from streamxml.errors import StateError
from streamxml.events.event import Event, EventBatch
from streamxml.service import prometheus
from streamxml.service.follower import Follower
from streamxml.service.service import Service
from streamxml.service.task import Task
from streamxml.state.remote import Remote
from streamxml.state.store import Store
from tests.cli.commands import streamxml
from tests.daemons import SMALL_FLAGS, events, feedback, write_lines


def learn(history, state, shard, *flags):
    shards = ["--label-shard", shard] if shard else []
    streamxml("run", "--input", history, "--state", state, *shards, *SMALL_FLAGS, *flags)
    return state


def states(*folders):
    return [f"--state={folder}" for folder in folders]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("label-shards") / "history.jsonl", events(300))


@pytest.fixture(scope="module")
def shards(history):
    return [learn(history, history.with_name(f"shard-{i}"), f"{i}/3") for i in (1, 2, 3)]


def test_predict_merges_the_shards_in_whatever_order_they_are_given(shards):
    texts = [f"word{kind} other{kind}" for kind in range(8)]
    output = streamxml("predict", *states(*shards), *texts).stdout
    answers = [json.loads(line)["predictions"] for line in output.splitlines()]
    assert [labels[0]["label"] for labels in answers] == [f"label{kind}" for kind in range(8)]
    assert {len(labels) for labels in answers} == {3}
    assert streamxml("predict", *states(*shards[::-1]), *texts).stdout == output


@pytest.mark.parametrize("command", [["predict", "text"], ["serve", "--metrics-addr=127.0.0.1:0"]])
def test_a_set_that_is_not_whole_is_refused(command, shards):
    for folders, reason in [
        (shards[:1], "incomplete, without 0/3 (also called 3/3), 2/3"),
        (shards[::2], "incomplete, without 2/3"),
        ([*shards, shards[0]], "both label shard 1/3"),
    ]:
        assert reason in streamxml(*command, *states(*folders), status=4).stderr


@pytest.mark.parametrize(
    ("shard", "flags", "reason"),
    [
        ("3/4", [], "is 1/3, and"),
        (None, [], "holds a whole model"),
        ("3/3", ["--model", "popularity"], "in --model"),
        ("3/3", ["--threshold", "0.5"], "in --threshold"),
        ("3/3", ["--text-field", "id"], "in their fields"),
    ],
)
def test_a_shard_of_another_model_is_refused(shard, flags, reason, history, shards, tmp_path):
    other = learn(history, tmp_path / "other", shard, *flags)
    assert reason in streamxml("predict", *states(*shards[:2], other), "text", status=4).stderr


@pytest.mark.parametrize(
    ("items", "reason"), [(events(200), "the events learned"), (events(300, 1), "checksums")]
)
def test_a_shard_of_other_events_is_refused(items, reason, shards, tmp_path):
    other = learn(write_lines(tmp_path / "other.jsonl", items), tmp_path / "other", "3/3")
    assert reason in streamxml("predict", *states(*shards[:2], other), "text", status=4).stderr


def test_a_replica_waits_for_every_shard_and_keeps_its_model_while_they_differ(shards, tmp_path):
    copies, service = [tmp_path / shard.name for shard in shards], Service("replica")
    first, *others = (Remote(str(copy)) for copy in copies)
    follower = Follower(service, first, tmp_path, other_shards=others)

    def best():
        [labels] = service.task.predict(EventBatch.of([Event(text="word1 other1")])).labels()
        return labels[0].label

    for shard, copy in zip(shards, copies, strict=True):
        assert not follower.refresh()
        shutil.copytree(shard, copy)
    assert follower.refresh()

    for copy in copies:
        assert best() == "label1"
        streamxml("labels", "rename", "label1", "first", "--state", copy)
        if copy is not copies[-1]:
            with pytest.raises(StateError, match="their label commands"):
                follower.refresh()
    assert follower.refresh()
    assert best() == "first"


def test_exports_merge_though_one_was_taken_later(shards, tmp_path):
    behind = learn(write_lines(tmp_path / "less.jsonl", events(200)), tmp_path / "behind", "3/3")
    copies = [tmp_path / f"copy-{number}" for number in range(3)]
    for state, copy in zip([*shards[:2], behind], copies, strict=True):
        streamxml("export", "--state", state, "--to", copy)
    answer = json.loads(streamxml("predict", *states(*copies), "word1 other1").stdout)
    assert (answer["predictions"][0]["label"], answer["model_version"]) == ("label1", 200)
    assert "incomplete" in streamxml("predict", *states(*copies[:2]), "text", status=4).stderr


@pytest.mark.parametrize("command", [["forget", "e1"], ["labels", "retire", "label1"]])
def test_a_change_to_one_shard_says_that_the_others_need_it(command, shards, tmp_path):
    copy = shutil.copytree(shards[0], tmp_path / "copy")
    assert streamxml(*command, "--state", copy).stderr.count("each other shard") == 1


def test_python_does_not_take_a_shard_for_a_whole_model(shards):
    with pytest.raises(StateError, match="only label shard 1/3"):
        Classifier.load(shards[0])


def test_every_series_of_a_shard_names_it(shards):
    service, (engine, _) = Service(), Store(shards[0]).load()
    service.task = Task(engine, reader=None)
    registry = prometheus.registry(service)
    ours = [x for x in registry.collect() if x.name.startswith("streamxml_")]
    assert {sample.labels["label_shard"] for family in ours for sample in family.samples} == {"1/3"}
    assert registry.get_sample_value("streamxml_label_shards", {"label_shard": "1/3"}) == 3


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--label-shard=4/3"], "no label shard 4 of 3"),
        (["--label-shard=1/3", "--sharded"], "either --sharded or --label-shard"),
        (["--label-shard=1/3", "--precision=0.9"], "--precision needs"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, reason, tmp_path):
    assert reason in streamxml("run", "--topic=t", *states(tmp_path), *flags, status=2).stderr


@pytest.mark.slow
def test_on_a_topic_replicas_answer_for_all_shards_and_each_scores_that(broker, tmp_path):
    topic, folders = broker.topic(2), [tmp_path / "0", tmp_path / "1"]
    cluster = [f"--bootstrap-servers={broker.address}", "--client=confluent"]
    stream = [f"--topic={topic}", *cluster, "--exit-at-end"]

    def catch_up():
        for index, folder in enumerate(folders):
            shard = [f"--label-shard={index}/2", "--replicated", *states(folder)]
            streamxml("run", *stream, *shard, *SMALL_FLAGS)

    broker.send(topic, [*events(300), b"not JSON"])
    catch_up()
    streamxml("labels", "rename", "label1", "first", f"--topic={topic}", *cluster)
    catch_up()
    broker.send(topic, events(100, 300, labelled=False))
    streamxml("serve", *stream, *states(*folders), "--metrics-addr=off")
    broker.send(topic, feedback(100, 300))
    catch_up()

    best = {x["id"]: x["predictions"][0]["label"] for x in broker.predictions(topic)}
    assert best == {x["id"]: x["labels"][0].replace("label1", "first") for x in events(400)}
    for index, folder in enumerate(folders):
        report = Store(folder).load()[0].report()
        assert report.learned == 400
        assert report.published.total.ratios["P@1"][0] >= 100
        assert len(broker.read(f"{topic}.dead-letter.shard-{index}-of-2")) == 1


def test_without_replicas_a_shard_has_its_own_output_topic(broker):
    topic = broker.topic()
    broker.send(topic, events(50))
    flags = [f"--topic={topic}", f"--bootstrap-servers={broker.address}", "--client=confluent"]
    for index in range(2):
        streamxml(
            "run",
            *flags,
            "--group=g" + topic,
            f"--label-shard={index}/2",
            "--exit-at-end",
            *SMALL_FLAGS,
        )
        assert len(broker.read(f"{topic}.predictions.shard-{index}-of-2")) == 50
