"""An evaluation's tables, and its report as one self-contained HTML file."""

from streamxml.evaluation.run import Evaluation
from streamxml.metrics.quality import BANDS, HEADLINE, KS
from streamxml.service.http import html
from streamxml.service.http.html import Chart, Table, percent

MEASURES = ("P", "nDCG", "PSP", "PSnDCG", "R")
LABELS_SHOWN = 20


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
    curves = [
        Chart(
            f"{figure} by events scored in training",
            {model.name: evaluation.curve(model.name, figure) for model in models},
            shares=True,
        )
        for figure in HEADLINE
    ]
    reliability = {m.name: [(b.score, b.accuracy) for b in m.total.calibration] for m in models}
    calibration = Chart(
        "Share right, by score",
        reliability | {"perfectly calibrated": [(0, 0), (1, 1)]},
        "{:.2f}".format,
        shares=True,
    )
    labels = Table(
        "The most common labels, in the top five",
        ["label", "times true", "precision", "recall"],
        [
            [q.label, f"{q.true:,}", percent(q.precision), percent(q.recall)]
            for q in evaluation.label_quality()[:LABELS_SHOWN]
        ],
    )
    return html.render(
        "report.html",
        title=title,
        style=html.asset("page.css"),
        headline=headline(evaluation),
        curves=curves,
        calibration=calibration,
        tables=tables(evaluation),
        labels=labels,
    )
