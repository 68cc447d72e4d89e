"""The columns of a group that hold labels."""

from functools import partial
from itertools import filterfalse
from typing import Any

from streamxml.codecs import annotations, convert, labels
from streamxml.codecs.group import LABELS, Column, Group, all_names


def read_labels(group: Group) -> Column:
    paths = group.layout.labels
    columns = [_label_values(group, path) for path in paths]
    if group.schema.indicators and paths and paths != ("labels",):
        names = [path if group.schema.table else path.rpartition(".")[2] for path in paths]
        to_labels = partial(annotations.from_indicators, "the labels fields", names)
        return _spelled(group, group.each(to_labels, zip(*columns, strict=True)))
    lists = [_label_lists(group, *pair) for pair in zip(paths, columns, strict=True)]
    if len(lists) > 1:
        united = list(map(annotations.union, zip(*lists, strict=True)))
        return group.converted(united, LABELS, partial(convert.to_labels, paths[0]))
    return lists[0] if lists else group.values(None)


def read_list(group: Group, name: str) -> Column:
    column = group.values(name)
    if not (group.layout.own_names or group.schema.table):
        column = [value if type(value) is list else None for value in column]
    return _label_lists(group, name, column)


def apply_answers(group: Group, columns: dict[str, Column]) -> None:
    """In Prodigy, `answer` says whether a person accepted or rejected what was shown."""
    size = len(group.rows)
    for at, document in enumerate(group.documents):
        if (answer := document.get("answer")) not in ("accept", "reject", "ignore"):
            continue
        offered = columns["labels"][at]
        if answer == "reject":
            columns.setdefault("rejected", [None] * size)[at] = offered
        if answer != "accept":
            columns["labels"][at] = [] if offered and answer == "reject" else None
        # A verdict on one label says nothing of the others.
        is_partial = answer == "reject" or group.layout.labels == ("label",)
        columns.setdefault("partial", [False] * size)[at] = is_partial
        group.doubts.append(
            "reading 'answer' as Prodigy's verdict: 'reject' teaches that a label is wrong, "
            "and 'ignore' teaches nothing"
        )


def _label_values(group: Group, path: str) -> Column:
    if "." not in path or path in group.documents[0]:
        return group.values(path)
    return group.each(partial(annotations.find, path=path), group.documents)


def _label_lists(group: Group, path: str, column: Column) -> Column:
    if str in map(type, column):
        column = group.each(partial(_split, group), column)
    return _spelled(group, group.converted(column, LABELS, partial(annotations.to_labels, path)))


def _split(group: Group, value: Any) -> Any:
    given, schema = group.mapping.label_separator, group.schema
    if not (given or schema.legacy):
        value = annotations.unpack(value)
    if type(value) is not str:
        return value
    if schema.separator and not (given or schema.legacy):
        labels.check_separator(value, schema.separator)
    names = labels.split(value, given, schema.separator, schema.label_words)
    if names and schema.whole_labels:
        return list(map(annotations.without_decimals, names))
    return names


def _spelled(group: Group, column: Column) -> Column:
    """Give each label its one spelling. A state of release 0.1.0 keeps those that it has."""
    beyond_ascii = "".join(filterfalse(str.isascii, all_names(column)))
    if group.schema.legacy or annotations.is_canonical(beyond_ascii):
        return column
    return [names and list(map(annotations.canonical, names)) for names in column]
