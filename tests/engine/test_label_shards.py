import random

import pytest
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.engine.label_share import SURVEYED
from streamxml.engine.merged import MergedEngine
from streamxml.errors import SettingsError, StateError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import ScoredLabel, Served
from streamxml.labels.shard import LabelShard
from streamxml.model.settings import ModelSettings
from tests.engine.helpers import (
    TOPICS,
    answers,
    ask,
    feed,
    feedback,
    fingerprint,
    hits,
    item,
    labelled,
    names,
    restarted,
    settings,
)

SHARDS = [LabelShard(index, 3) for index in range(3)]


def taught(inputs, **fields):
    engines = [Engine(settings(label_shard=shard, **fields)) for shard in SHARDS]
    for engine in engines:
        feed(engine, inputs)
    return engines


def merged(engines):
    return MergedEngine([restarted(engine, frozen=True) for engine in engines])


def best(engine, topic, **fields):
    return names(ask(engine, [item("q", topic, **fields)])[0])[0]


def home(label):
    return next(shard.index for shard in SHARDS if shard.is_home_of(label))


def elsewhere(label):
    return next(topic for topic in TOPICS if home(topic) != home(label))


def test_a_labels_home_never_changes():
    for name, index in zip(("bread", "fish", "crème", "cake"), [3, 3, 1, 1], strict=True):
        assert LabelShard(index, 4).is_home_of(name)


@pytest.mark.parametrize("text", ["5/4", "1/0", "1", "-1/4", "a/b", "1/99999", "١/٤"])
def test_a_shard_that_does_not_exist_is_refused(text):
    with pytest.raises(SettingsError, match="label shard"):
        LabelShard.parse(text)


def test_shards_count_from_zero_or_from_one():
    from_zero = {LabelShard.parse(f"{index}/3") for index in (0, 1, 2)}
    assert from_zero == {LabelShard.parse(f"{index}/3") for index in (1, 2, 3)} == set(SHARDS)


def test_each_label_is_in_one_shard_and_the_merge_has_the_best_of_all():
    engines = taught(labelled(400))
    questions = [item(topic, topic) for topic in TOPICS]
    own = [ask(engine, questions, k=8) for engine in engines]
    assert sorted(label for part in own for label in names(part[0])) == sorted(TOPICS)

    whole = merged(engines)
    for answer, *parts in zip(ask(whole, questions), *own, strict=True):
        union = [scored for part in parts for scored in part.predictions]
        assert answer.predictions == sorted(union, key=lambda scored: -scored.score)[:5]
        assert (names(answer)[0], answer.model_version) == (answer.id, 400)
    assert whole.report().published.labels == len(TOPICS)


def test_a_shard_learns_the_commonest_labels_of_others_and_never_shows_them():
    engine = Engine(settings(label_shard=SHARDS[home("bread")]))
    own = [topic for topic in TOPICS if home(topic) == home("bread")]
    rare = next(name for name in ("kale", "leek", "okra", "yam") if home(name) != home("bread"))
    stream = [*labelled(SURVEYED + 200), Event("r", "seldom seen", labels=[rare])]
    published = answers(engine, stream)
    known = engine.state()[1]["model.sparse-index.labels.text"].tobytes().decode()
    assert all(topic in known for topic in TOPICS) and rare not in known

    assert {label for answer in published for label in names(answer)} == set(own)
    feed(engine, [LabelCommand("rename", elsewhere("bread"), to=rare)])
    for each in engine, restarted(engine), restarted(engine, frozen=True):
        assert sorted(names(ask(each, [item("q", elsewhere("bread"))], k=8)[0])) == sorted(own)
        assert each.report().published.labels == len(own)


def test_guests_depend_neither_on_batches_nor_on_a_restart():
    stream = labelled(SURVEYED + 100)
    whole, cut = (Engine(settings(label_shard=SHARDS[0])) for _ in range(2))
    feed(whole, stream)
    feed(cut, stream[: SURVEYED - 7])
    cut = restarted(cut)
    feed(cut, stream[SURVEYED - 7 :])
    assert fingerprint(cut) == fingerprint(whole)


def test_an_event_without_a_shards_labels_teaches_it_that_they_are_wrong():
    bread = taught(labelled(400))[home("bread")]
    [answer] = ask(bread, [item("q", elsewhere("bread"))])
    assert answer.predictions[0].score < 0.1


def test_a_merged_engine_answers_items_and_counts_them():
    whole = merged(taught(labelled(400), threshold=0.5, suggestions=True))
    inputs = [feedback(1, "fish"), item(2, "fish", labels=["bread"]), Event(3, "unheard")]
    nothing, fish, unheard = answers(whole, inputs)
    assert (nothing, names(fish), names(unheard)) == (None, ["fish"], [])
    assert (len(fish.suggestions), len(unheard.suggestions)) == (4, 5)
    assert answers(whole, [feedback(1, "fish")]) == [None]
    report = whole.report()
    assert (report.events["feedback"], report.abstained, report.learned) == (2, 1, 400)


def test_lists_of_labels_hold_across_shards():
    whole, other = merged(taught(labelled(400))), elsewhere("bread")
    assert names(ask(whole, [item("q", allow=[other])])[0]) == [other]
    for field in ("deny", "known"):
        assert "bread" not in names(ask(whole, [item("q", **{field: ["bread"]})])[0])


def test_a_known_label_of_another_shard_is_evidence():
    other = elsewhere("bread")
    third = next(topic for topic in TOPICS if topic not in ("bread", other))
    events = [
        Event(text="same", known=[other], labels=["bread"]),
        Event(text="same", labels=[third]),
    ]
    whole = merged(taught(events * 100))
    with_it, without = ask(whole, [Event(text="same", known=[other]), Event(text="same")])
    assert (names(with_it)[0], names(without)[0]) == ("bread", third)


def test_a_correction_moves_an_item_from_one_shards_label_to_anothers():
    other, inputs = elsewhere("bread"), labelled(200)
    for id in range(40):
        inputs += [Event(id, "novel words"), feedback(id, "bread"), feedback(id, other)]
    [answer] = ask(merged(taught(inputs)), [Event(text="novel words")])
    assert names(answer)[0] == other


def test_explanations_come_from_each_labels_own_shard():
    engines = taught(labelled(400))
    [answer] = ask(merged(engines), [item("q")], explain=True)
    [own] = ask(engines[home("bread")], [item("q")], explain=True)
    assert answer.predictions[0] == own.predictions[0]
    assert answer.predictions[0].because[0].name.startswith("w0")


def test_a_renamed_label_keeps_what_it_learned_though_its_name_hashes_elsewhere():
    new = next(name for name in ("loaf", "loaves", "toast") if home(name) != home("bread"))
    engines = taught([*labelled(400), LabelCommand("rename", "bread", to=new)])
    assert best(merged(engines), "bread") == new

    for engine in engines:
        feed(engine, [Event(text="sourdough crust", labels=[new])] * 20)
    [answer] = ask(merged(engines), [Event(text="sourdough crust")])
    assert names(answer).count(new) == 1
    assert names(ask(engines[home("bread")], [Event(text="sourdough crust")])[0])[0] == new


def test_labels_of_two_shards_merge():
    other = elsewhere("bread")
    whole = merged(taught([*labelled(400), LabelCommand("merge", "bread", to=other)]))
    assert best(whole, "bread") == best(whole, other) == other
    ranking = names(ask(whole, [item("q")], k=8)[0])
    assert sorted(ranking) == sorted(set(TOPICS) - {"bread"})


def test_labels_are_retired_and_described_in_their_own_shards():
    commands = [LabelCommand("retire", "bread"), LabelCommand("describe", "tea", text="oolong")]
    engines = taught([*labelled(400), *commands], model="ensemble")
    whole = merged(engines)
    assert "bread" not in names(ask(whole, [item("q")])[0])
    assert "tea" in names(ask(whole, [Event(text="oolong tea")])[0])
    assert whole.report().published.labels == len(TOPICS) + 1


def test_a_node_adds_up_its_labels_from_every_shard():
    leaves = [f"food/{name}" for name in TOPICS[:4]]
    assert len(set(map(home, leaves))) > 1
    rng = random.Random(0)
    events = [Event(text="meal", labels=[rng.choice(leaves)]) for _ in range(400)]
    whole = merged(taught(events, hierarchy="/", threshold=0.7))
    assert names(ask(whole, [Event(text="meal")])[0]) == ["food"]


def test_a_verdict_that_stops_at_another_shards_node_is_no_evidence_against_its_labels():
    leaf = next(f"food/{name}" for name in TOPICS if home(f"food/{name}") != home("food"))
    events = [Event(text="meal", labels=[leaf])] * 100 + [Event(text="meal", labels=["food"])] * 200
    [answer] = ask(taught(events, hierarchy="/")[home(leaf)], [Event(text="meal")])
    assert answer.predictions[0].label == leaf
    assert answer.predictions[0].score > 0.8


def test_shards_that_met_their_tenants_in_other_orders_agree():
    by_tenant = [
        [
            replace(event, tenant=tenant, labels=[tenant + event.labels[0]])
            for event in labelled(200)
        ]
        for tenant in "abc"
    ]
    engines = [Engine(settings(label_shard=shard, tenant_field="shop")) for shard in SHARDS]
    for first, engine in enumerate(engines):
        feed(
            engine, [event for events in by_tenant[first:] + by_tenant[:first] for event in events]
        )
    whole = merged(engines)
    for tenant in "abc":
        [answer] = ask(whole, [item("q", tenant=tenant)], k=20)
        assert sorted(names(answer)) == sorted(tenant + topic for topic in TOPICS)
        assert (names(answer)[0], answer.tenant) == (tenant + "bread", tenant)
    predictions = whole.process(EventBatch.of([item(1), item(2, tenant="a")]))
    assert (list(predictions.refusals), predictions.rows) == ([0], [1])


def test_a_shard_scores_its_own_rankings_against_all_labels_and_advises_on_its_own():
    engines = taught(labelled(400))
    right, scored = zip(*map(hits, engines), strict=True)
    assert scored == (400,) * 3
    assert 360 < sum(right) <= 400
    for engine, shard in zip(engines, SHARDS, strict=True):
        assert {x.label for x in engine.label_quality()} == set(filter(shard.is_home_of, TOPICS))


def test_behind_replicas_every_shard_scores_the_merged_prediction():
    inputs = [item(1), Served(1, [ScoredLabel("bread", 0.9)]), feedback(1, "bread")]
    assert list(map(hits, taught(inputs, replicas=True))) == [(1, 1)] * 3


def test_neither_batching_nor_a_restart_changes_a_shard():
    inputs = [
        *labelled(60),
        LabelCommand("merge", "bread", to=elsewhere("bread")),
        *labelled(60, 1),
    ]
    for whole in taught(inputs):
        engine = Engine(whole.settings)
        for start in range(0, len(inputs), 17):
            engine = restarted(engine)
            feed(engine, inputs[start : start + 17])
        assert fingerprint(engine) == fingerprint(whole)


@pytest.mark.parametrize(
    ("saved", "wanted", "remedy"),
    [
        (SHARDS[1], None, "pass --label-shard 1/3"),
        (SHARDS[1], LabelShard(1, 4), "pass --label-shard 1/3"),
        (None, SHARDS[1], "leave out --label-shard"),
    ],
)
def test_a_state_stays_the_shard_that_it_was(saved, wanted, remedy):
    with pytest.raises(StateError, match=remedy):
        restarted(Engine(settings(label_shard=saved)), settings(label_shard=wanted))


@pytest.mark.parametrize(
    "fields",
    [{"precision": 0.9}, {"audit": 0.1}, {"confirm_after": 60}, {"model": ModelSettings(tail=0.5)}],
)
def test_what_needs_a_whole_ranking_is_refused(fields):
    with pytest.raises(SettingsError, match="whole ranking"):
        replace(settings(label_shard=SHARDS[0]), **fields)
