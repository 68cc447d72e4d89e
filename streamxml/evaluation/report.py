"""An evaluation's tables, and its report as one self-contained HTML file."""

from html import escape
from typing import NamedTuple

from streamxml.evaluation.run import Evaluation
from streamxml.metrics.quality import BANDS, HEADLINE, KS
from streamxml.service.http import html

MEASURES = ("P", "nDCG", "PSP", "PSnDCG", "R")
LABELS_SHOWN = 20


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def headline(evaluation: Evaluation) -> str:
    report = evaluation.engine.report()
    how = "after one pass, frozen" if evaluation.is_holdout else "each before it was learned"
    return (
        f"Scored {report.published.total.events:,} events, {how}. The model learned "
        f"{report.learned:,} events and knows {report.published.labels:,} labels."
    )


def tables(evaluation: Evaluation) -> list[Table]:
    models = evaluation.engine.report().models

    def compare(title: str, names: list[str]) -> Table:
        rows = [[m.name, *(html.percent(m.total.figures.get(n)) for n in names)] for m in models]
        return Table(title, ["model", *names], rows)

    ranking = [
        [model.name, str(k), *(html.percent(model.total.figures.get(f"{m}@{k}")) for m in MEASURES)]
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
    models = evaluation.engine.report().models
    curves = [
        html.chart(
            f"{figure} by events scored in training",
            {model.name: evaluation.curve(model.name, figure) for model in models},
            shares=True,
        )
        for figure in HEADLINE
    ]
    reliability = {m.name: [(b.score, b.accuracy) for b in m.total.calibration] for m in models}
    calibration = html.chart(
        "Share right, by score",
        reliability | {"perfectly calibrated": [(0, 0), (1, 1)]},
        "{:.2f}".format,
        shares=True,
    )
    labels = html.table(
        "The most common labels, in the top five",
        ["label", "times true", "precision", "recall"],
        [
            [q.label, f"{q.true:,}", html.percent(q.precision), html.percent(q.recall)]
            for q in evaluation.engine.label_quality()[:LABELS_SHOWN]
        ],
    )
    ranking, *others = (html.table(*table) for table in tables(evaluation))
    rows = (curves, [ranking, calibration], others, [labels])
    body = "".join(f'<div class="row">{"".join(row)}</div>' for row in rows)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{html.asset('page.css')}</style>"
        f"<h1>{escape(title)}</h1><p>{escape(headline(evaluation))}</p>{body}</html>\n"
    )
