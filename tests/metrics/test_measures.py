import math
import os
import random
from collections import Counter

import numpy as np
import pytest

from streamxml.errors import SettingsError
from streamxml.kernels.hashing import label_keys
from streamxml.labels.sets import hash_labels
from streamxml.metrics.batch import RANKED, Truth
from streamxml.metrics.drift import MAX_HISTORY, DriftDetector
from streamxml.metrics.propensities import Propensities, Weights
from streamxml.metrics.quality import KS, summarise
from streamxml.metrics.scoreboard import Scoreboard
from streamxml.metrics.scoring import judge
from streamxml.metrics.settings import LabelCounts, MetricSettings
from streamxml.metrics.window import Window

MEMORY = 8 << 20


def ranked(predictions, scores=0.5):
    rankings = np.zeros((len(predictions), 1, 5), RANKED)
    for row, names in zip(rankings[:, 0], predictions, strict=True):
        row["key"][: len(names)] = label_keys(names)
    rankings["score"][:, 0] = scores
    return rankings


def truth_of(labels, partial):
    return Truth(hash_labels(labels), np.array(partial))


def board(memory=MEMORY, **settings):
    return Scoreboard(MetricSettings(**settings), ["m"], memory)


def score(scoreboard, truths, predictions, now=math.nan):
    scoreboard.score(truth_of(truths, [False] * len(truths)), ranked(predictions), now)
    return scoreboard


def long_tailed(rng, labels, most=7):
    return list({str(int(labels ** rng.random())): 0 for _ in range(rng.randint(1, most))})


def weights_of(propensities, truths):
    truth = truth_of(truths, [False] * len(truths))
    return propensities.weigh(truth, ranked([[]] * len(truths))).true


def weight(count, events):
    return max(1, 1 + (math.log(max(events, 1)) - 1) * 2.5**0.55 * (count + 1.5) ** -0.55)


def test_every_measure_agrees_with_napkinxc():
    if not os.environ.get("CI"):
        pytest.importorskip("napkinxc", reason="pip install napkinxc")
    from napkinxc import metrics as napkin

    rng = random.Random(0)
    train = [long_tailed(rng, 200) for _ in range(500)]
    truths = [long_tailed(rng, 200) for _ in range(400)]
    predictions = [long_tailed(rng, 200, 12)[:5] for _ in truths]
    counts = LabelCounts(len(train), Counter(label for y in train for label in y))
    figures = score(board(label_counts=counts), truths, predictions).total("m").figures

    def numbered(rows):
        return [list(map(int, row)) for row in rows]

    seen = np.zeros((len(train), 200))
    for row, labels in zip(seen, numbered(train), strict=True):
        row[labels] = 1
    inverse = napkin.Jain_et_al_inverse_propensity(seen, A=0.55, B=1.5)
    pair = numbered(truths), numbered(predictions)
    expected = {
        "P": napkin.precision_at_k(*pair, k=5),
        "R": napkin.recall_at_k(*pair, k=5),
        "nDCG": napkin.ndcg_at_k(*pair, k=5),
        "PSP": napkin.psprecision_at_k(*pair, inverse, k=5),
        "PSnDCG": napkin.psndcg_at_k(*pair, inverse, k=5),
        "unnormalised PSP": napkin.psprecision_at_k(*pair, inverse, k=5, normalize=False),
    }
    for name, values in expected.items():
        for k in KS:
            assert figures[f"{name}@{k}"] == pytest.approx(values[k - 1], rel=1e-6), (name, k)


def test_psp_is_a_ratio_of_totals():
    truth = truth_of([["a"], ["b", "c"]], [False, False])
    weights = Weights(np.array([1.0, 2.0, 6.0]), np.zeros(3, bool), np.zeros((2, 1, 5), bool))
    window = Window(MetricSettings())
    receipts = judge(truth, weights, ranked([["a"], ["b"]]))
    window.add(receipts, np.zeros_like(receipts), 0, math.nan)
    figures = summarise(window.total()).figures
    assert (figures["P@1"], figures["PSP@1"], figures["unnormalised PSP@1"]) == (1, 3 / 7, 1.5)


def test_precision_divides_by_k_however_few_were_predicted():
    figures = score(board(), [["a", "b"], ["a"]], [["a", "b"], []]).total("m").figures
    assert (figures["P@5"], figures["coverage"], figures["precision"]) == (0.2, 0.5, 1)


def test_an_event_with_no_labels_scores_zero_and_leaves_psp_alone():
    figures = score(board(), [["a"], []], [["a"], ["a"]]).total("m").figures
    assert (figures["P@1"], figures["nDCG@1"], figures["PSP@1"]) == (0.5, 0.5, 1)


def test_a_repeated_label_counts_once():
    quality = score(board(), [["z", "z"]], [[]]).total("m")
    assert quality.ratios["PSP@5"] == (0, 1)
    assert quality.ratios["tail recall"] == (0, 1)


def test_no_weight_is_under_one_at_the_start():
    assert list(weights_of(Propensities(MetricSettings(), MEMORY), [["a"], ["a", "b"]])) == [1] * 3


@pytest.mark.parametrize("horizon", [1, 50, 700])
def test_weights_come_from_exactly_the_horizon_across_a_restart(horizon):
    rng = random.Random(horizon)
    truths = [long_tailed(rng, 3000)[: rng.randint(0, 7)] for _ in range(4000)]
    expected, counts = [], Counter()
    for at, labels in enumerate(truths):
        expected += [weight(counts[label], min(at, horizon)) for label in labels]
        counts.update(labels)
        counts.subtract(truths[at - horizon] if at >= horizon else [])
    before, after = (Propensities(MetricSettings(horizon=horizon), 1 << 16) for _ in "12")
    first = weights_of(before, truths[:2500])
    after.restore(before.state())
    assert [*first, *weights_of(after, truths[2500:])] == pytest.approx(expected)


def test_psp_stays_flat_on_a_steady_stream_past_the_horizon():
    rng = random.Random(0)
    truths = [long_tailed(rng, 500) for _ in range(2000)]
    scoreboard, figures = board(horizon=2000, window=2000), []
    for _ in range(30):
        score(scoreboard, truths, [list("12345")] * len(truths))
        figures.append(scoreboard.recent("m").figures["PSP@5"])
    assert figures[2:] == pytest.approx([figures[1]] * 28)


def test_counts_stay_inside_their_memory_when_every_label_is_new():
    scoreboard = board(memory=1 << 19)
    truths = [[f"{i}-{j}" for j in range(10_000 if i == 70 else 3)] for i in range(20_000)]
    assert score(scoreboard, truths, [[]] * len(truths)).total("m").events == len(truths)
    assert scoreboard.nbytes <= 1 << 19


def test_a_renamed_label_keeps_its_count():
    propensities = Propensities(MetricSettings(horizon=100), MEMORY)
    weights_of(propensities, [["old"]] * 100)
    propensities.rename([("old", "between"), ("between", "new")])
    assert weights_of(propensities, [["new", "old"]]) == pytest.approx(
        [weight(100, 100), weight(0, 100)]
    )
    assert weights_of(propensities, [[]] * 100 + [["new"]]) == pytest.approx([weight(0, 100)])


def test_the_window_forgets_by_events():
    scoreboard = score(board(window=200), [["a"]] * 1000, [["a"]] * 1000)
    score(scoreboard, [["a"]] * 150, [["b"]] * 150)
    assert (scoreboard.recent("m").events, scoreboard.recent("m").figures["P@1"]) == (200, 0.25)
    assert scoreboard.total("m").ratios["P@1"] == (1000, 1150)


def test_the_window_forgets_by_time():
    scoreboard = score(board(window_seconds=100), [["a"]], [["a"]], now=0)
    score(scoreboard, [["a"]], [["b"]], now=60)
    figures = [scoreboard.recent("m", now).figures.get("P@1") for now in (61, 120, 200)]
    assert figures == [0.5, 0, None]


def test_the_head_is_the_labels_with_half_of_the_occurrences():
    counts = LabelCounts(100, {"a": 40, "b": 25, "c": 20, "d": 15})
    truths, predictions = [["a", "b", "c", "new"]], [["b", "d", "c"]]
    ratios = score(board(label_counts=counts), truths, predictions).total("m").ratios
    assert (ratios["head recall"], ratios["tail recall"]) == ((1, 2), (1, 2))
    assert (ratios["head precision"], ratios["tail precision"]) == ((1, 1), (1, 2))


def test_calibration_compares_scores_with_outcomes_and_skips_partial_events():
    scoreboard = board()
    rankings = ranked([["a", "b"]] * 5, scores=[0.95, 0.25, 0, 0, 0])
    truths = [["a"], ["a"], ["a"], ["b"], ["c"]]
    scoreboard.score(truth_of(truths, [False] * 4 + [True]), rankings)
    assert scoreboard.total("m").figures["ECE"] == pytest.approx((0.2 + 0) / 2)


def test_frequent_labels_stay_tracked_among_a_flood_of_rare_ones():
    truths = [["right" if i % 2 else "wrong", f"rare-{i}"] for i in range(10_000)]
    qualities = score(board(memory=1 << 19), truths, [["right"]] * 10_000).labels.qualities()
    assert [(q.label, q.true, q.recall) for q in qualities[:2]] == [
        ("right", 5000, 1),
        ("wrong", 5000, 0),
    ]
    assert qualities[0].precision == pytest.approx(0.5, abs=0.001)
    assert len(qualities) < 200


def outcomes(*stretches):
    rng = np.random.default_rng(0)
    return b"".join((rng.random(size) < rate).tobytes() for rate, size in stretches)


@pytest.mark.parametrize(("second", "drifts"), [(0.6, 0), (0.8, 0), (0.45, 1)])
def test_only_a_fall_is_drift(second, drifts):
    detector = DriftDetector()
    detector.update(outcomes((0.6, 20_000), (second, 5000)))
    assert detector.drifts == drifts


def test_drift_is_found_where_rivers_adwin_finds_it():
    from river.drift import ADWIN

    ours, theirs = DriftDetector(), ADWIN(clock=128)
    for outcome in outcomes((0.7, 3000), (0.4, 3000)):
        ours.update(bytes([outcome]))
        theirs.update(outcome)
        if ours.drifts or theirs.drift_detected:
            break
    assert ours.drifts == 1 and theirs.drift_detected


def test_drift_state_is_bounded_and_survives_a_restart():
    stream = outcomes((0.6, 2 * MAX_HISTORY), (0.5, 9000))
    straight, before, after = DriftDetector(), DriftDetector(), DriftDetector()
    straight.update(stream)
    before.update(stream[:-8900])
    assert len(before.state()["history"]) < MAX_HISTORY
    after.restore(before.state())
    after.update(stream[-8900:])
    assert after.drifts == straight.drifts == 1
    assert np.array_equal(after.state()["history"], straight.state()["history"])


@pytest.mark.parametrize("field", ["window", "window_seconds", "horizon", "propensity_b"])
def test_a_bad_setting_is_named(field):
    with pytest.raises(SettingsError, match=f"{field} must be above 0, not 0"):
        MetricSettings(**{field: 0})
