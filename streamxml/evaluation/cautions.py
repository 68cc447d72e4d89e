"""Warnings of figures that would mislead. Real data has a little of each fault, which passes."""

import math
from collections.abc import Iterator

from streamxml.evaluation.census import Census
from streamxml.metrics.quality import Quality

NOTABLE_SHARE = 0.05
"""Of rows that are not scored, or that have no true label."""
MANY_REPEATS = 0.25
"""This share of repeats is worth a warning even if it does not move P@1."""
NOTABLE_LIFT = 0.02
"""What fewer repeats must add to P@1, if there are at least MIN_REPEATS."""
MIN_REPEATS = 10
SORTED = 0.2
"""How far neighbours' agreement must be from what chance gives, on the way to always."""


def of_repeats(all_items: Quality, new_items: Quality) -> Iterator[str]:
    repeats = all_items.events - new_items.events
    if not repeats:
        return
    found = f"{repeats:,} of the {all_items.events:,} scored items were already learned"
    if not new_items.events:
        yield f"{found}, so the figures say nothing of new ones. Test on rows that were held out."
        return
    with_them, without = all_items.figures["P@1"], new_items.figures["P@1"]
    flatters = repeats >= MIN_REPEATS and with_them - without >= NOTABLE_LIFT
    if flatters or repeats >= MANY_REPEATS * all_items.events:
        yield (
            f"{found}, from an earlier row with the same content. P@1 is {with_them:.1%} with "
            f"them, and {without:.1%} without them."
        )


def of_order(train: Census, is_holdout: bool) -> Iterator[str]:
    observed, chance = train.order.observed, train.order.by_chance()
    noise = 2 / math.sqrt(max(train.order.rows, 1))  # Four standard errors, at most.
    if observed - chance < max(SORTED * (1 - chance), noise):
        return
    effect = (
        "That order leaves the model leaning to the last labels"
        if is_holdout
        else "That order flatters the figures, because the latest label is a good guess"
    )
    yield (
        f"{train.name} looks sorted by label: neighbouring rows have {observed:.0%} of their "
        f"labels in common, where chance gives {chance:.0%}. {effect}. Unless items really come "
        "in this order, add --shuffle."
    )


def never_learned(train: Census, test: Census) -> list[str]:
    """Return the test file's labels that the training file lacks, the commonest first."""
    return [label for label, _ in test.labels.most_common() if label not in train.labels]


def of_new_labels(train: Census, test: Census) -> Iterator[str]:
    if not (new := never_learned(train, test)):
        return
    share = sum(test.labels[label] for label in new) / test.labels.total()
    # A long tail always brings new labels: about as many as were seen just once (Good 1953).
    expected = sum(n == 1 for n in train.labels.values()) / max(train.labels.total(), 1)
    if share < 1 and share < NOTABLE_SHARE + 2 * expected:
        return
    learned = "no labels"
    if train.labels:
        missed = [label for label in train.labels if label not in test.labels]
        learned = repr(max(missed or train.labels, key=train.labels.__getitem__))
    yield (
        f"{len(new):,} of the {len(test.labels):,} labels in {test.name} were never learned, and "
        f"so {share:.0%} of its true labels cannot be found. It has {new[0]!r}, and {train.name} "
        f"has {learned}: check that both files spell and separate their labels alike."
    )


def of_unscored(file: Census, unlabelled: int, is_holdout: bool) -> Iterator[str]:
    if unlabelled and unlabelled >= NOTABLE_SHARE * file.items:
        hint = " Feedback is not joined in a --test file." if is_holdout and file.feedback else ""
        yield (
            f"{unlabelled:,} of the {file.items:,} items in {file.name} have no labels, and were "
            f"not scored.{hint}"
        )
    if file.empty and file.empty >= NOTABLE_SHARE * file.verdicts:
        yield (
            f"{file.empty:,} of the {file.verdicts:,} labelled rows in {file.name} have an empty "
            "list of labels, which says that none applies, and scores 0 in P@k. Where the labels "
            "are not known, leave the field out."
        )


def of_joins(joins: dict[str, int]) -> Iterator[str]:
    if lost := joins["expired"] + joins["evicted"]:
        yield (
            f"{lost:,} items were dropped while they waited for labels: see --hold-time and "
            "--hold-disk."
        )
