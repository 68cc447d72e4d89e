"""What is peculiar to the recall tree, the forest, boosting, neighbors and partition."""

import math
import random

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.tree_statistics import statistics
from streamxml.events.event import Event
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings
from tests.model.helpers import copy_of, ranked, step

pytestmark = pytest.mark.slow

MODELS = ["recall-tree", "forest", "boosting", "neighbors", "partition"]
MIB = 1 << 20


def topics(labels, count, seed=0, prefix="t"):
    """Events whose label has features of its own and of its group, among a few stray ones."""
    draw = random.Random(seed)
    for _ in range(count):
        label = draw.randrange(labels)
        names = [f"{prefix}{label >> shift}/{shift}" for shift in (0, 1, 3, 5)]
        names += [f"stray{draw.randrange(50)}" for _ in range(2)]
        yield Event(features=dict.fromkeys(names, 1.0), labels=[f"{prefix}{label}"])


def trained(name, events, memory=64 * MIB, **options):
    options = {f"{name}.{field}": value for field, value in options.items()}
    model = Model(ModelSettings(name=name, memory=memory, options=options))
    step(model, list(events), 1)
    return model


def precision(model, events):
    events = list(events)
    names = step(model, [Event(features=event.features) for event in events], 1).names()
    return np.mean([name in event.labels for name, event in zip(names, events, strict=True)])


def test_recall_tree_work_grows_like_the_log_of_the_labels():
    per_doubling = []
    for labels in (128, 1024, 8192):
        model = trained("recall-tree", topics(labels, 8 * labels), memory=256 * MIB)
        tree = statistics(model.arrays())
        assert 2 < tree.depth <= math.log2(labels)
        assert precision(model, topics(labels, 500, seed=1)) > 0.7
        per_doubling.append(tree.work / math.log2(labels))
    assert max(per_doubling) < 1.25 * min(per_doubling)


def test_recall_tree_is_no_popularity_list_when_a_few_labels_dominate():
    def events(count, seed):
        for i, event in enumerate(topics(500, count, seed)):
            yield Event(features=event.features, labels=[*event.labels, "common", f"usual{i % 2}"])

    model = trained("recall-tree", events(8000, 0), proposals=16)
    test = list(topics(500, 400, seed=1))
    names = step(model, [Event(features=event.features) for event in test], 5).names()
    assert np.mean([e.labels[0] in names[5 * i : 5 * i + 5] for i, e in enumerate(test)]) > 0.7
    # The commonest 16 labels would hold about two in three.
    assert statistics(model.arrays()).recall > 0.8


def test_recall_tree_stops_high_when_routing_cannot_help():
    draw = random.Random(0)
    noise = (
        Event(features={f"f{draw.randrange(10**6)}": 1.0}, labels=[f"l{draw.randrange(16)}"])
        for _ in range(3000)
    )
    tree = statistics(trained("recall-tree", noise).arrays())
    assert tree.recall > 0.98
    assert tree.depth < 0.5


def test_recall_tree_without_scorers_evaluates_routers_only():
    model = trained("recall-tree", topics(256, 5000), scorers=False, proposals=8, depth=6)
    tree = statistics(model.arrays())
    assert tree.work < 2 * 6
    assert tree.recall > 0.6
    assert model.arrays()["recall-tree.scorers.size"][0] == 0


def long_topics(count, seed=0):
    """Events that also have sixty common features, which say nothing."""
    draw = random.Random(seed)
    for event in topics(200, count, seed):
        filler = {f"filler{n}": 1.0 for n in draw.sample(range(120), 60)}
        yield Event(features=event.features | filler, labels=event.labels)


def test_finalists_lose_little_on_long_events():
    narrow, full = (trained("recall-tree", long_topics(3000), finalists=n) for n in (4, 0))
    test = list(long_topics(300, seed=1))
    assert precision(narrow, test) > precision(full, test) - 0.03 > 0.6


def test_a_recall_tree_saved_before_finalists_scores_every_candidate_in_full():
    full = trained("recall-tree", long_topics(500), finalists=0)
    settings = replace(full.settings, options=full.settings.options | {"recall-tree.finalists": 4})
    asked = [Event(features=event.features) for event in long_topics(20, seed=1)]
    arrays = copy_of(full)
    assert ranked(Model.from_arrays(settings, arrays), asked) != ranked(full, asked)
    del arrays["recall-tree.narrows"]
    assert ranked(Model.from_arrays(settings, arrays), asked) == ranked(full, asked)


def test_summaries_keep_frequent_labels_in_a_flood_of_rare_ones():
    draw = random.Random(0)
    flood = (
        Event(features={"f": 1.0}, labels=[f"often{draw.randrange(20)}" if i % 10 == 0 else f"{i}"])
        for i in range(20_000)
    )
    # Each is one label in 200, and the only node has 64 places.
    model = trained("recall-tree", flood, scorers=False, proposals=20, depth=0)
    names = step(model, [Event(features={"f": 1.0})], 20).names()
    assert sum(name.startswith("often") for name in names) >= 18


def test_weight_table_starts_small_and_grows_with_its_weights():
    for count in (10, 3000):
        model = trained("recall-tree", topics(200, count))
        buckets = model.arrays()["recall-tree.scorers.used"][0]
        weights = model.arrays()["recall-tree.scorers.size"][0]
        assert weights / 4 <= buckets <= weights
        assert model.evictions()["weights"] == 0


@pytest.mark.parametrize("name", ["forest", "boosting", "neighbors"])
def test_voters_and_trees_learn_what_no_linear_scorer_can(name):
    def parity(count, seed):
        draw = random.Random(seed)
        for _ in range(count):
            a, b = draw.randrange(4), draw.randrange(4)
            labels = [f"sum{(a + b) % 2}", f"a{a}", f"b{b}"]
            yield Event(features={f"a{a}": 1.0, f"b{b}": 1.0}, labels=labels)

    model, test = trained(name, parity(2000, 0)), list(parity(100, 1))
    names = step(model, [Event(features=event.features) for event in test], 3).names()
    assert all(set(names[3 * i : 3 * i + 3]) == set(e.labels) for i, e in enumerate(test))


@pytest.mark.parametrize("name", ["forest", "neighbors"])
def test_rejections_overturn_a_vote_where_they_were_given_and_not_elsewhere(name):
    def event(word, **fields):
        return Event(features={word: 1.0, f"{word}2": 1.0}, **fields)

    taught = [event("here", labels=["a"])] * 2 + [event("here", labels=["b"])]
    taught.append(event("there", labels=["a"]))
    model = trained(name, [*topics(20, 300), *taught * 10])
    asked = [event("here"), event("there")]
    assert step(model, asked, 1).names() == ["a", "a"]
    step(model, [event("here", labels=[], partial=True, rejected=["a"])] * 8, 1)
    step(model, [event("here", labels=["b"], partial=True, rejected=["a"])] * 4, 1)
    assert step(model, asked, 1).names() == ["b", "a"]


def test_boosted_trees_do_better_together_and_keep_few_labels_in_a_leaf():
    def accuracy(trees):
        model = trained("boosting", topics(200, 3000), trees=trees, depth=4, leaf_labels=4)
        assert model.arrays()["boosting.leaves"].shape[:3] == (2 << 4, trees, 4)
        return precision(model, topics(200, 300, seed=1))

    assert accuracy(32) > accuracy(2) + 0.2


def test_forest_forgets_what_leaves_its_memory():
    model = trained("forest", topics(20, 500, prefix="old"), examples=300)
    step(model, list(topics(20, 300)), 1)
    old = [Event(features=event.features) for event in topics(20, 50, prefix="old")]
    assert not any(name.startswith("old") for name in step(model, old, 5).names())
    assert model.arrays()["forest.cells.used"][0] < 300 * 8 + 256


def test_regrowth_gives_the_forest_splits_on_features_that_came_late():
    def accuracy(regrowth):
        model = trained("forest", topics(200, 2000, prefix="old"), trees=1, regrowth=regrowth)
        step(model, list(topics(200, 2000)), 1)
        return precision(model, topics(200, 500, seed=1))

    assert accuracy(64) > accuracy(0)


@pytest.mark.parametrize("name", MODELS)
def test_a_full_model_takes_new_labels(name):
    model = trained(name, topics(20_000, 20_000, prefix="old"), memory=4 * MIB)
    assert sum(model.evictions().values()) > 0
    step(model, list(topics(30, 3000)), 1)
    assert precision(model, topics(30, 200, seed=1)) > 0.9
    assert sum(model.memory().values()) <= 4 * MIB
