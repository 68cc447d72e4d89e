"""What users may rely on, as lines of text. A release may add lines, and never drops one.

`python -m tests.release.promises` adds today's lines to promises.txt.
"""

import importlib
import inspect
from pathlib import Path

import click
import msgspec

from streamxml.cli import config
from streamxml.errors import StreamxmlError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.events.predictions import Prediction, Reason, ScoredLabel
from streamxml.learners.registry import LEARNERS
from streamxml.service.http import openapi
from tests.cli.commands import all_commands
from tests.engine.helpers import trained
from tests.service.test_prometheus import metrics_of

FILE = Path(__file__).with_name("promises.txt")
PUBLIC_MODULES = "streamxml", "streamxml.api.river", "streamxml.api.sklearn"


def python_names():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            kind, where = getattr(module, name), f"python {module.__name__}.{name}"
            yield where
            if issubclass(kind, StreamxmlError):
                yield f"{where} has exit code {kind.exit_code}"
            for member in dir(kind):
                if member == "__init__" or not member.startswith("_"):
                    yield from _member(f"{where}.{member}", getattr(kind, member, None))


def _member(where, member):
    function = member.fget if isinstance(member, property) else member
    if not (inspect.isroutine(function) and _is_ours(function)):
        return
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    if isinstance(member, property):
        yield f"{where} is a property"
        return
    # All that is required shares a line, so that requiring more breaks a promise.
    yield f"{where} needs ({', '.join(p.name for p in parameters if p.default is p.empty)})"
    for position, parameter in enumerate(parameters):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{where} takes {parameter.name}{default} by {place}"


def _is_ours(function):
    return (getattr(function, "__module__", None) or "").startswith("streamxml.")


def commands():
    for name, command in all_commands().items():
        needed = [_spelling(parameter) for parameter in command.params if parameter.required]
        yield f"command {name} needs ({', '.join(sorted(needed))})"
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        for position, argument in enumerate(arguments):
            yield f"command {name} takes {'many' if argument.nargs < 0 else 'one'} at {position}"
        for option in config.options_of(command):
            # An option that can be repeated also takes one value.
            shapes = ["switch"] if option.is_flag else ["value", "values"][: 1 + option.multiple]
            yield from (f"command {name} {flag} {x}" for flag in option.opts for x in shapes)
            yield f"variable {option.envvar}"
            for choice in getattr(option.type, "choices", ()):
                yield f"choice {_spelling(option)} {choice}"
    yield from (f"choice --source {name}" for name in LEARNERS)


def _spelling(parameter):
    return f"--{config.key_of(parameter)}" if isinstance(parameter, click.Option) else "argument"


def routes():
    for path, methods in openapi.describe()["paths"].items():
        for method, operation in methods.items():
            where = f"route {method.upper()} {path}"
            yield from (f"{where} answers {status}" for status in operation["responses"])
            yield from (f"{where} takes {p['name']}" for p in operation.get("parameters", ()))


def fields():
    for kind in Event, LabelCommand, Prediction, ScoredLabel, Reason:
        for field in msgspec.structs.fields(kind):
            spelled = field.type.__name__ if isinstance(field.type, type) else str(field.type)
            if choices := getattr(msgspec.inspect.type_info(field.type), "values", ()):
                yield from (f"field {kind.__name__}.{field.encode_name} = {c}" for c in choices)
            else:
                spelled = spelled.replace(f"{kind.__module__}.", "")
                yield f"field {kind.__name__}.{field.encode_name}: {spelled}"


def metrics():
    for family in metrics_of(trained()).collect():
        if family.name.startswith("streamxml_"):
            yield f"metric {family.name} is a {family.type}"
            for sample in family.samples:
                yield f"metric {sample.name}{{{','.join(sorted(sample.labels))}}}"


def today():
    return {*python_names(), *commands(), *routes(), *fields(), *metrics()}


def made():
    return set(FILE.read_text().splitlines())


if __name__ == "__main__":
    FILE.touch()
    FILE.write_text("".join(f"{line}\n" for line in sorted(made() | today())))
