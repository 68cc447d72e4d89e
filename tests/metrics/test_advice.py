import random
from collections import Counter

import numpy as np
import pytest

from streamxml.engine.engine import Engine
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.kernels.hashing import label_keys
from streamxml.labels.sets import hash_labels
from streamxml.metrics.advice import advise
from streamxml.metrics.batch import Revisions, Truth
from streamxml.metrics.confusions import Confusions
from streamxml.metrics.quality import LabelQuality
from tests.engine.helpers import feed, feedback, item, labelled, settings, trained


def count(confusions, pairs):
    """Each pair is an item's true labels, and the label that was predicted first."""
    best = label_keys([best for _, best in pairs])
    truth = Truth(hash_labels([true for true, _ in pairs]), np.zeros(len(pairs), np.bool_))
    confusions.update(truth, best, Revisions.none(len(pairs), 1))
    return confusions


def times(engine, true, predicted):
    return sum(x.times for x in engine.advice(100).confused if x[:2] == (true, predicted))


def test_a_wrong_best_label_is_confused_with_each_true_one():
    confusions = count(Confusions(4096), [("ab", "c"), ("a", "c"), ("ab", "b"), ("", "a")])
    assert confusions.counts(list("abc")) == {("a", "c"): 2, ("b", "c"): 1}


def test_frequent_pairs_outlast_a_flood_of_rare_ones_however_they_are_batched():
    rng, names = random.Random(0), [f"label{n}" for n in range(300)]
    pairs = [rng.sample(names if n % 4 else names[:3], 2) for n in range(20_000)]
    exact = Counter(map(tuple, pairs))
    pairs = [([true], best) for true, best in pairs]
    whole, parts = count(Confusions(4096), pairs), Confusions(4096)
    for start in range(0, len(pairs), 777):
        count(parts, pairs[start : start + 777])
    found = whole.counts(names)
    assert found == parts.counts(names) and whole.nbytes <= 4096
    assert all(n <= exact[pair] for pair, n in found.items())
    assert all(found[pair] >= 0.98 * n for pair, n in exact.most_common(6))

    smaller = Confusions(1024)
    smaller.restore(whole.state())
    assert smaller.counts(names[:3]) == whole.counts(names[:3])


def test_confusions_follow_corrections_a_restart_and_a_merge():
    engine = trained()
    before = times(engine, "fish", "bread")
    feed(engine, [item(n, "bread") for n in range(9)] + [feedback(n, "fish") for n in range(9)])
    assert times(engine, "fish", "bread") >= max(before, 9)
    wrong = times(engine, "fish", "bread")
    engine = Engine.from_state(*engine.state())
    feed(engine, [feedback(n, "bread") for n in range(4)] + [feedback(n, "soup") for n in (4, 5)])
    assert times(engine, "fish", "bread") == wrong - 6
    assert times(engine, "soup", "bread") >= 2
    engine.apply([LabelCommand("merge", "fish", to="soup")])
    assert not any("fish" in pair for pair in engine.advice(100).confused)


@pytest.mark.parametrize("decisions", [{"threshold": 0.99}, {"precision": 0.99, "hierarchy": ">"}])
def test_labels_are_confused_even_where_neither_is_published(decisions):
    rng, engine = random.Random(0), Engine(settings(**decisions))
    feed(engine, [Event(text="same", labels=[rng.choice(["a>b", "a>c"])]) for _ in range(200)])
    assert times(engine, "a>b", "a>c") + times(engine, "a>c", "a>b") == pytest.approx(100, abs=20)


def test_two_names_that_people_use_at_random_are_likely_duplicates():
    rng, engine = random.Random(0), Engine(settings())
    for event in (events := labelled(1500)):
        if event.labels == ["fish"] and rng.random() < 0.4:
            event.labels = ["seafood"]
    feed(engine, [*events, *(Event(text=f"x{n}", labels=["odd"], deny=["odd"]) for n in range(20))])
    advice = engine.advice()
    assert [pair[:2] for pair in advice.duplicates] == [("seafood", "fish")]
    assert advice.confused[0][:2] == ("seafood", "fish")
    assert advice.worst[0].label == "odd"


@pytest.mark.parametrize(
    ("common", "rare", "alike"),
    [
        ("cake", "Cakes", True),
        ("e-mail", "email", True),
        ("food safety", "food_safety", True),
        ("c", "c++", False),
        ("io", "ios", False),
        ("1-10", "11-0", False),
        ("1", "-1", False),
    ],
)
def test_two_spellings_of_a_name_are_likely_duplicates(common, rare, alike):
    labels = [LabelQuality(common, 9, 9, 9), LabelQuality(rare, 1, 0, 0)]
    assert advise(labels, {}).duplicates == [(rare, common, 1.0)] * alike
