"""An evaluation's tables, and its report as one self-contained HTML file."""

from streamxml.engine.report import ModelReport
from streamxml.evaluation.run import Evaluation
from streamxml.metrics.quality import BANDS, HEADLINE, KS, Bin
from streamxml.service.http import html
from streamxml.service.http.advice import advice_tables, label_table
from streamxml.service.http.chart import SCORES, SHARES, Chart
from streamxml.service.http.html import Table, percent
from streamxml.service.http.meanings import MEANINGS

MEASURES = ("P", "nDCG", "PSP", "PSnDCG", "R")
LABELS_SHOWN = 20
MIN_BIN = 20


def headline(evaluation: Evaluation) -> str:
    report = evaluation.report()
    how = "after one pass, frozen" if evaluation.is_holdout else "each before it was learned"
    return (
        f"Scored {report.published.total.events:,} events, {how}. The model learned "
        f"{report.learned:,} events and knows {report.published.labels:,} labels."
    )


def tables(evaluation: Evaluation) -> list[Table]:
    models = evaluation.report().models

    def compare(title: str, names: list[str]) -> Table:
        rows = [[m.name, *(percent(m.total.figures.get(n)) for n in names)] for m in models]
        return Table(title, ["model", *names], rows)

    ranking = [
        [model.name, str(k), *(percent(model.total.figures.get(f"{m}@{k}")) for m in MEASURES)]
        for model in models
        for k in KS
    ]
    bands = [f"{band} {measure}" for band in BANDS for measure in ("precision", "recall")]
    threshold = evaluation.engine.settings.threshold
    return [
        Table("Ranking", ["model", "k", *(f"{measure}@k" for measure in MEASURES)], ranking),
        compare("Common and rare labels", bands),
        compare(f"At the threshold {threshold:g}", ["coverage", "precision", "ECE"]),
    ]


def to_html(evaluation: Evaluation, title: str) -> str:
    models = evaluation.report().models
    common = evaluation.label_quality()[:LABELS_SHOWN]
    rows = {f"rows {why}": f"{count:,}" for why, count in evaluation.row_counts().items()}
    inputs = evaluation.description | rows
    return html.render(
        "report.html",
        title=title,
        style=html.asset("page.css"),
        headline=headline(evaluation),
        curves=[_learning_curves(evaluation, models, figure) for figure in HEADLINE],
        tables=tables(evaluation),
        calibration=_calibration_chart(models),
        bins=_calibration_table(models[0]),
        warnings=evaluation.warnings,
        trade_off=_trade_off_charts(evaluation),
        choices=_choices(evaluation),
        advice=advice_tables(evaluation.advice()),
        labels=label_table("The most common labels, in the top five", common),
        inputs=Table("Inputs and settings", ["what", "value"], [[*x] for x in inputs.items()]),
    )


def _learning_curves(evaluation: Evaluation, models: list[ModelReport], figure: str) -> Chart:
    return Chart(
        f"{figure} by events scored in training",
        MEANINGS[figure],
        {model.name: evaluation.curve(model.name, figure) for model in models},
        y=SHARES,
        blank="Too few labelled events for a curve.",
    )


def _trade_off_charts(evaluation: Evaluation) -> list[Chart]:
    points = evaluation.trade_off()
    by_threshold = {
        "precision": [(point.threshold, point.precision) for point in points],
        "coverage": [(point.threshold, point.coverage) for point in points],
    }
    by_coverage = {"precision": [(point.coverage, point.precision) for point in points]}
    rises = "A higher threshold answers fewer items, and more of them rightly."
    falls = "Across, the share of items that are answered. Up, how right those answers are."
    return [
        Chart("Precision and coverage, by threshold", rises, by_threshold, SCORES, SHARES),
        Chart("Precision, by coverage", falls, by_coverage, SHARES, SHARES),
    ]


def _choices(evaluation: Evaluation) -> Table:
    rows = [
        [f"{target:.0%}", percent(x.precision), percent(x.coverage), evaluation.flags(x)]
        for target, x in evaluation.choices()
    ]
    return Table("Choosing a threshold", ["to reach", "precision", "coverage", "run with"], rows)


def _calibration_chart(models: list[ModelReport]) -> Chart:
    lines = {
        model.name: [(b.score, b.accuracy) for b in merge_thin_bins(model.total.calibration)]
        for model in models
    }
    if any(len(line) > 1 for line in lines.values()):
        lines["perfectly calibrated"] = [(0, 0), (1, 1)]
    caption = (
        "On the diagonal, a score of 0.8 is right 80% of the time. The top five's scores are "
        f"grouped by tenths, and a group of fewer than {MIN_BIN} is merged with its neighbour."
    )
    blank = "Too few scores for a curve."
    return Chart("Share right, by score", caption, lines, SCORES, SHARES, blank)


def _calibration_table(model: ModelReport) -> Table:
    bins = merge_thin_bins(model.total.calibration)
    rows = [[f"{b.score:.2f}", f"{b.count:,}", percent(b.accuracy)] for b in bins]
    return Table(f"The groups of scores of {model.name}", ["mean score", "count", "right"], rows)


def merge_thin_bins(bins: list[Bin]) -> list[Bin]:
    """Merge neighbours until each has MIN_BIN scores: the share right of a few says nothing."""
    groups: list[list[Bin]] = []
    for thin in bins:
        if not groups or _count(groups[-1]) >= MIN_BIN:
            groups.append([])
        groups[-1].append(thin)
    if len(groups) > 1 and _count(groups[-1]) < MIN_BIN:
        groups[-2:] = [groups[-2] + groups[-1]]
    return list(map(_merged, groups))


def _count(bins: list[Bin]) -> int:
    return sum(b.count for b in bins)


def _merged(bins: list[Bin]) -> Bin:
    count = _count(bins)
    score, right = sum(b.count * b.score for b in bins), sum(b.count * b.accuracy for b in bins)
    return Bin(count, score / count, right / count)
