"""What to fix next, as tables for the status page and the evaluation report."""

from streamxml.metrics.advice import Advice
from streamxml.metrics.quality import LabelQuality
from streamxml.service.http.html import Table, percent


def advice_tables(advice: Advice) -> list[Table]:
    confused = [[true, guess, f"{count:,}"] for true, guess, count in advice.confused]
    duplicates = [[one, other, percent(alike)] for one, other, alike in advice.duplicates]
    return [
        Table("The most confused labels", ["true label", "taken for", "times"], confused),
        label_table("The worst labels", advice.worst),
        Table("Likely duplicates", ["label", "other label", "similarity"], duplicates),
    ]


def label_table(title: str, labels: list[LabelQuality]) -> Table:
    rows = [[x.label, f"{x.true:,}", percent(x.precision), percent(x.recall)] for x in labels]
    return Table(title, ["label", "times true", "precision", "recall"], rows)
