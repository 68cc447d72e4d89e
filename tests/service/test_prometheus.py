import re
import subprocess
import time

import pytest
from msgspec.structs import replace
from prometheus_client import generate_latest

from streamxml.codecs.reader import Reader
from streamxml.engine.engine import Engine
from streamxml.metrics.settings import MetricSettings
from streamxml.service.prometheus import registry
from streamxml.service.service import Service
from streamxml.service.stats import Saved
from streamxml.service.task import Task
from streamxml.state.checkpoint import WHOLE
from tests.broker import require
from tests.data import ROOT
from tests.engine.helpers import (
    feed,
    feedback,
    item,
    labelled,
    restarted,
    settings,
    trained,
)

MODEL = {"model": "sparse-index"}


def metrics_of(engine, role="learner"):
    service = Service(role)
    service.task = engine and Task(engine, Reader())
    service.stats.lag, service.stats.saved = {"a/b/0": 3}, {WHOLE: Saved(time.time(), 1)}
    return registry(service)


def series(metrics):
    return {(s.name, *s.labels.values()) for family in metrics.collect() for s in family.samples}


@pytest.mark.parametrize("k", "135")
def test_gauges_and_counters_give_the_reports_figures(k):
    engine = trained()
    value, figures = metrics_of(engine).get_sample_value, engine.report().published.window.figures
    for name, figure in (("precision", "P"), ("psprecision", "PSP"), ("ndcg", "nDCG")):
        gauge, above, below = (
            value(f"streamxml_{name}_at_k{suffix}", {**MODEL, "k": k})
            for suffix in ("", "_numerator_total", "_denominator_total")
        )
        assert gauge == figures[f"{figure}@{k}"] == pytest.approx(above / below)
    assert value("streamxml_lag_records", {"topic": "a/b", "partition": "0"}) == 3


@pytest.mark.parametrize("labelled_ago", [None, 120])
def test_an_empty_window_has_no_quality_gauges(labelled_ago):
    engine, then = Engine(settings(metrics=MetricSettings(window_seconds=60))), 0
    if labelled_ago:
        feed(engine, labelled(20), then := time.time() - labelled_ago)
    metrics = metrics_of(engine)
    quality = re.compile("streamxml_.*(_at_k|coverage|precision|recall|calibration_error)")
    assert not [name for name, *_ in series(metrics) if quality.fullmatch(name)]
    assert metrics.get_sample_value("streamxml_window_events", MODEL) == 0
    assert metrics.get_sample_value("streamxml_last_label_timestamp_seconds") == then


def test_fifty_thousand_labels_add_no_series():
    engine = trained(memory=256 << 20)
    before = series(metrics_of(engine))
    events = [
        replace(event, labels=[f"label-{i}-{j}" for j in range(10)])
        for i, event in enumerate(labelled(5000))
    ]
    feed(engine, events)
    assert metrics_of(engine).get_sample_value("streamxml_labels", MODEL) > 50_000
    assert series(metrics_of(engine)) == before


def test_counters_start_from_zero_after_a_restart_and_gauges_carry_on():
    engine = restarted(trained())
    feed(engine, [item(1, ts=0), feedback(1, "bread", ts=5)])
    value = metrics_of(engine).get_sample_value
    assert value("streamxml_scored_events_total", MODEL) == 1
    assert value("streamxml_events_total", {"outcome": "labelled"}) == 0
    assert value("streamxml_feedback_delay_seconds_bucket", {"le": "10.0"}) == 1
    assert value("streamxml_window_events", MODEL) == value("streamxml_model_version") == 401


def counters(metrics):
    families = [x for x in metrics.collect() if x.type != "gauge" and "streamxml" in x.name]
    return {(s.name, *s.labels.values()): s.value for x in families for s in x.samples}


def has_none_fallen(before, after):
    return all(after[name] >= value for name, value in before.items())


def test_a_correction_moves_the_figures_and_lowers_no_counter():
    engine = restarted(trained())
    metrics, labels = metrics_of(engine), {**MODEL, "k": "1"}
    feed(engine, [item(1), feedback(1, "bread"), item(2), feedback(2, "bread")])
    before = counters(metrics)
    feed(engine, [feedback(1, "fish")])
    assert has_none_fallen(before, counters(metrics))

    def latest(part):
        added = metrics.get_sample_value(f"streamxml_precision_at_k_{part}_total", labels)
        name = f"streamxml_precision_at_k_retracted_{part}_total"
        return added - metrics.get_sample_value(name, labels)

    assert (latest("numerator"), latest("denominator")) == (1, 2)
    assert metrics.get_sample_value("streamxml_joins_total", {"outcome": "corrected"}) == 1


def test_counters_stand_still_while_a_replay_catches_up():
    service, engine = Service(), restarted(trained())
    service.task, snapshot, metrics = Task(engine, Reader()), restarted(engine), registry(service)
    feed(engine, labelled(50, seed=1))
    before = counters(metrics)
    service.task = Task(snapshot, Reader())
    assert counters(metrics) == before
    feed(snapshot, labelled(51, seed=1))
    assert metrics.get_sample_value("streamxml_scored_events_total", MODEL) == 51


def test_a_target_precision_is_exported_with_its_threshold_and_depths():
    engine = Engine(settings(precision=0.9, top_k=1, hierarchy="/"))
    value = metrics_of(engine).get_sample_value
    assert (value("streamxml_abstaining"), value("streamxml_threshold")) == (1, None)
    feed(engine, [replace(x, labels=[f"food/{x.labels[0]}"]) for x in labelled(400)])
    report = engine.report()
    assert (value("streamxml_abstaining"), value("streamxml_target_precision")) == (0, 0.9)
    assert value("streamxml_threshold") == report.threshold
    assert value("streamxml_estimated_precision") == report.estimated_precision
    assert value("streamxml_depth_precision", {"depth": "2"}) == report.depths[1].precision


def test_open_transactions_are_added_up_over_the_partitions():
    service = Service()
    value = registry(service).get_sample_value
    assert value("streamxml_open_transaction_seconds") == 0
    service.stats.blocked = {"a/0": (5, 20.0), "a/1": (2, 400.0)}
    assert value("streamxml_open_transaction_offsets") == 7
    assert value("streamxml_open_transaction_seconds") == 400


def test_a_replica_reports_no_quality_and_a_process_without_a_model_still_answers():
    replica = metrics_of(restarted(trained(), frozen=True), "replica")
    assert replica.get_sample_value("streamxml_model_version") == 400
    assert not [name for name, *_ in series(replica) if "precision" in name or "last_label" in name]
    assert metrics_of(None).get_sample_value("streamxml_ready") == 0


def test_promtool_finds_nothing_to_object_to():
    require("promtool", "prometheus")
    page = generate_latest(metrics_of(trained(challengers=["popularity"])))
    done = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def test_the_docs_list_exactly_the_metrics():
    exported = {
        re.sub("(_retracted)?_(numerator|denominator)$", "", family.name)
        for family in metrics_of(trained()).collect()
        if family.name.startswith("streamxml_")
    }
    page = (ROOT / "docs" / "metrics.md").read_text()
    listed = re.findall(r"^\| `(streamxml_\w+)", page, re.MULTILINE)
    assert {name.removesuffix("_total") for name in listed} == exported
