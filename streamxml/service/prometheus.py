"""The Prometheus metrics, read from the service at each scrape.

Counters count from this process's first model, and never fall: `rate()` would take a fall for a
restart, and count the whole total again. In a sharded state, each task's series have its
`partition`, and count from when it came to this process.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

from streamxml.engine.report import DELAY_BOUNDS, Report
from streamxml.labels.shard import LabelShard
from streamxml.metrics.quality import BANDS, KS
from streamxml.service.health import Health
from streamxml.service.service import Service
from streamxml.service.stats import Stats
from streamxml.state.checkpoint import WHOLE, TaskId

if TYPE_CHECKING:  # Importing the engine is slow, and scrapes are answered meanwhile.
    from streamxml.service.task import Task

PREFIX = "streamxml_"
PATIENCE_SECONDS = 0.25
"""How long a scrape waits for a busy engine before it takes the last report."""

Rows = Iterable[tuple[Sequence[str], float]]
"""The label values and the number of each series."""

_AT_K = {
    "precision_at_k": "P",
    "psprecision_at_k": "PSP",
    "unnormalised_psprecision_at_k": "unnormalised PSP",
    "ndcg_at_k": "nDCG",
    "psndcg_at_k": "PSnDCG",
    "recall_at_k": "R",
}
_RATIOS: dict[str, tuple[str, list[str], dict[str, list[str]]]] = {
    **{
        name: (f"{figure}@k", ["k"], {f"{figure}@{k}": [str(k)] for k in KS})
        for name, figure in _AT_K.items()
    },
    **{
        f"band_{figure}": (
            f"The top five's {figure} on head and on tail labels",
            ["band"],
            {f"{band} {figure}": [band] for band in BANDS},
        )
        for figure in ("precision", "recall")
    },
    "coverage": ("The share of scored predictions that held a label", [], {"coverage": []}),
    "published_precision": ("The share of published labels that was right", [], {"precision": []}),
}
"""By metric: what it is, its labels beside `model`, and their values for each figure."""
_LOOP_COUNTERS = {
    "records": "Records read, whatever became of them.",
    "published": "Predictions published.",
    "dead_letters": "Records refused.",
    "replayed": "Records read again after a snapshot was loaded.",
    "skipped": "Offsets passed over in gaps.",
    "commits": "Batches committed.",
    "recoveries": "Returns to a snapshot after a failed commit.",
    "rebalances": "Times that the group dealt out its partitions again.",
    "snapshots": "Snapshots saved, or on a replica loaded.",
    "snapshot_failures": "Snapshots that failed.",
}


def registry(service: Service) -> CollectorRegistry:
    """Return a new registry with streamxml's metrics and the process's own."""
    metrics = CollectorRegistry()
    metrics.register(_ServiceCollector(service))
    ProcessCollector(registry=metrics)
    return metrics


class _ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._series: dict[TaskId, _TaskSeries] = {}
        self._label_shard: LabelShard | None = None
        """Remembered, so that the series keep their labels while a snapshot is loaded again."""

    def collect(self) -> Iterator[Metric]:
        if (task := self._service.task) and self._service.role == "learner":
            self._label_shard = task.engine.settings.label_shard
        shard = self._label_shard
        count: Rows = [([], shard.count)] if shard else []
        families = [*self._all_families(), _gauge("label_shards", "N of --label-shard.", [], count)]
        if shard:
            _add_label(families, "label_shard", str(shard))
        yield from families

    def _all_families(self) -> Iterator[Metric]:
        service, tasks = self._service, self._service.tasks
        yield from _loop(service.stats, service.health, service.role)
        yield _value("tasks", "Models held: with --sharded, one for each partition.", len(tasks))
        counted = [task for task in tasks.values() if task.id not in service.stats.arriving]
        for family, *others in zip(*map(self._families, counted), strict=True):
            family.samples += [sample for other in others for sample in other.samples]
            yield family

    def _families(self, task: "Task") -> list[Metric]:
        series = self._series.get(task.id)
        if series is None or (task.id is not WHOLE and series.began is not task.first_report):
            series = self._series[task.id] = _TaskSeries(task.first_report, self._service.role)
        families = series.families(task.report(PATIENCE_SECONDS), task.first_report)
        if task.id is not WHOLE:
            _add_label(families, "partition", str(task.id))
        return families


def _add_label(families: list[Metric], name: str, value: str) -> None:
    for family in families:
        family.samples = [x._replace(labels={**x.labels, name: value}) for x in family.samples]


class _TaskSeries:
    def __init__(self, began: Report, role: str) -> None:
        self.began = began
        self._role = role
        self._highest: dict[tuple[str, ...], float] = {}
        self._lock = threading.Lock()

    def families(self, report: Report, first: Report) -> list[Metric]:
        now, start = _engine(report, self._role), _engine(first, self._role)
        return list(map(self._counted_since, now, start))

    def _counted_since(self, family: Metric, first: Metric) -> Metric:
        """Take from each counter what it held in the first report.

        After a return to a snapshot, a counter stands still until the replay has caught up with it.
        """
        if family.type == "gauge":
            return family
        start = {_series(sample): sample.value for sample in first.samples}
        with self._lock:
            for sample in family.samples:
                key = _series(sample)
                self._highest[key] = max(
                    self._highest.get(key, 0), sample.value - start.get(key, 0)
                )
            family.samples = [x._replace(value=self._highest[_series(x)]) for x in family.samples]
        return family


def _series(sample: Sample) -> tuple[str, ...]:
    return sample.name, *sample.labels.values()


def _loop(stats: Stats, health: Health, role: str) -> Iterator[Metric]:
    for name, meaning in _LOOP_COUNTERS.items():
        yield _total(name, meaning, getattr(stats, name))
    yield _value("live", "1 unless the loop has stalled.", health.why_not_live() is None)
    yield _value("ready", "1 while records are being answered.", health.why_not_ready() is None)
    yield _histogram(
        "latency_seconds",
        "From a record's timestamp to the commit of its prediction.",
        stats.latency.bounds,
        stats.latency.counts.tolist(),
        stats.latency.total,
    )
    yield _gauge(
        "lag_records",
        "Offsets between this process and the end of a partition.",
        ["topic", "partition"],
        [(name.rpartition("/")[::2], lag) for name, lag in stats.lag.items()],
    )
    blocked = list(stats.blocked.values())
    offsets, seconds = sum(x for x, _ in blocked), max((x for _, x in blocked), default=0)
    yield _value("open_transaction_offsets", "Offsets behind open transactions.", offsets)
    yield _value("open_transaction_seconds", "The longest that one has held them up.", seconds)
    yield _counter("spread", "Found in two partitions.", ["kind"], _rows(stats.spread.copy()))
    if saved := list(stats.saved.values()):
        # Only a learner can tell a partition that is idle from one that is not being saved.
        oldest_or_newest = min if role == "learner" else max
        age, size = (
            time.time() - oldest_or_newest(x.time for x in saved),
            sum(x.size for x in saved),
        )
        yield _value("snapshot_age_seconds", "The age of the newest snapshot.", age)
        yield _value("snapshot_bytes", "The size of the newest snapshot.", size)
        pause = stats.snapshot_pause
        yield _value("snapshot_pause_seconds", "How long it held up the stream.", pause)


def _engine(report: Report, role: str) -> Iterator[Metric]:
    published = [([report.published.name, role], 1)]
    meaning = "The published model, and this process's role."
    yield _gauge("model_info", meaning, ["model", "role"], published)
    yield from _models(report)
    yield _counter("events", "Inputs by kind.", ["outcome"], _rows(report.events))
    yield _total("empty_labels", "Verdicts that no label is true.", report.empty_labels)
    yield _total("abstentions", "Predictions that held no label.", report.abstained)
    yield from _decisions(report)
    if role == "learner":
        yield from _quality(report)
        yield from _feedback(report)


def _models(report: Report) -> Iterator[Metric]:
    yield _value("model_version", "Events that the model has learned.", report.learned)
    yield _value("retired_labels", "Labels that are retired.", report.retired)
    yield _value("tenants", "Tenants that the state has.", report.tenants)
    yield _value("tenants_limit", "How many --memory has room for, or 0.", report.most_tenants)
    labels = [([m.name], m.labels) for m in report.models]
    yield _gauge("labels", "Labels known.", ["model"], labels)
    sizes = [row for m in report.models for row in _rows(m.memory, m.name)]
    yield _gauge("model_bytes", "A model's memory.", ["model", "part"], sizes)
    parts = _rows(report.memory)
    yield _gauge("memory_bytes", "Memory that counts against the budget.", ["part"], parts)
    yield _value("memory_budget_bytes", "The --memory budget.", report.memory_budget)
    gone = [row for m in report.models for row in _rows(m.evictions, m.name)]
    yield _counter("evictions", "Entries that a full model has dropped.", ["model", "kind"], gone)


def _quality(report: Report) -> Iterator[Metric]:
    for name, (meaning, extra, figures) in _RATIOS.items():
        labels = ["model", *extra]
        series = [(m, f, [m.name, *values]) for m in report.models for f, values in figures.items()]
        recent = [(key, m.window.figures[f]) for m, f, key in series if f in m.window.figures]
        yield _gauge(name, f"{meaning}, over the rolling window.", labels, recent)
        for side, part in enumerate(("numerator", "denominator")):
            sums = [(key, m.added.ratios[f][side]) for m, f, key in series]
            yield _counter(f"{name}_{part}", f"{meaning}: the {part}.", labels, sums)
            sums = [(key, m.retracted.ratios[f][side]) for m, f, key in series]
            taken_back = f"{meaning}: what corrections took back from the {part}."
            yield _counter(f"{name}_retracted_{part}", taken_back, labels, sums)
    yield _gauge(
        "calibration_error",
        "The expected calibration error of the top five scores, over the rolling window.",
        ["model"],
        [([m.name], m.window.figures["ECE"]) for m in report.models if "ECE" in m.window.figures],
    )
    sizes = [([m.name], m.window.events) for m in report.models]
    yield _gauge("window_events", "Scored events in the rolling window.", ["model"], sizes)
    scored = [([m.name], m.total.events) for m in report.models]
    yield _counter("scored_events", "Predictions that met their labels.", ["model"], scored)
    last = report.last_label_time
    yield _value("last_label_timestamp_seconds", "When labels last came, or 0.", last)
    a, b, events = report.propensity
    parameters = _rows({"A": a, "B": b})
    yield _gauge("propensity_parameter", "Of the propensity weights.", ["name"], parameters)
    yield _value("propensity_events", "N: the events that label counts are taken over.", events)
    yield _total("drifts", "Falls in P@1 that ADWIN found.", report.drifts)


def _decisions(report: Report) -> Iterator[Metric]:
    for name, meaning, value in (
        ("threshold", "The score that a label needs to be published.", report.threshold),
        ("target_precision", "The --precision to hold.", report.target_precision),
        ("estimated_precision", "The precision at that threshold.", report.estimated_precision),
    ):
        yield _gauge(name, meaning, [], [] if value is None else [([], value)])
    withheld = report.abstaining is not None
    yield _value("abstaining", "1 while the evidence allows no answer at the target.", withheld)
    reached = [([str(x.depth)], x.coverage) for x in report.depths]
    yield _gauge("depth_coverage", "Items answered at least this deep.", ["depth"], reached)
    right = [([str(x.depth)], x.precision) for x in report.depths if x.precision is not None]
    yield _gauge("depth_precision", "The precision of answers at this depth.", ["depth"], right)
    yield _counter("reviews", "Items sent to review.", ["reason"], _rows(report.reviews))


def _feedback(report: Report) -> Iterator[Metric]:
    yield _value("held_items", "Ids held for feedback.", report.held)
    states = _rows(report.held_by_state)
    yield _gauge("held_items_by_state", "Those ids, by what they wait for.", ["state"], states)
    yield _value("held_disk_bytes", "The item store's size on disk.", report.held_disk_bytes)
    yield _value("held_disk_budget_bytes", "Its allowance.", report.held_disk_budget)
    outcomes = _rows(report.joins)
    yield _counter("joins", "What became of held items and feedback.", ["outcome"], outcomes)
    yield _histogram(
        "feedback_delay_seconds",
        "Event time from an item to its first feedback.",
        DELAY_BOUNDS,
        report.delay_counts,
        report.delay_seconds,
    )


def _rows(numbers: Mapping[str, float], *before: str) -> Rows:
    """Return a series for each name, which is its last label value."""
    return [([*before, name], number) for name, number in numbers.items()]


def _family(kind: type, name: str, meaning: str, labels: Sequence[str], rows: Rows) -> Metric:
    family = kind(PREFIX + name, meaning, labels=labels)
    for values, number in rows:
        family.add_metric(values, number)
    return family


_gauge = partial(_family, GaugeMetricFamily)
_counter = partial(_family, CounterMetricFamily)


def _value(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(PREFIX + name, meaning, value)


def _total(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(PREFIX + name, meaning, value)


def _histogram(
    name: str, meaning: str, bounds: Sequence[float], counts: Sequence[int], total: float
) -> Metric:
    edges = [*map(floatToGoString, bounds), "+Inf"]
    buckets = list(zip(edges, accumulate(counts), strict=True))
    return HistogramMetricFamily(PREFIX + name, meaning, buckets=buckets, sum_value=total)
