"""Give every option a STREAMXML_* variable and a TOML key. A flag wins, then the variable."""

import copy
import difflib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from streamxml.cli import logs
from streamxml.errors import SettingsError

READ_THE_RUN_TABLE = ("check", "undo", "forget")
"""These commands stand in for a learner, so they take its options too."""


def key_of(option: click.Option) -> str:
    """The TOML key: the long flag without its dashes."""
    return max(option.opts, key=len).lstrip("-")


def variable_of(option: click.Option) -> str:
    return "STREAMXML_" + key_of(option).upper().replace("-", "_")


def options_of(command: click.Command) -> list[click.Option]:
    return [param for param in command.params if isinstance(param, click.Option)]


def walk(command: click.Command, *path: str) -> Iterator[tuple[tuple[str, ...], click.Command]]:
    """Yield a command and all those under it, each with the words that name it."""
    yield path, command
    if isinstance(command, click.Group):
        ctx = click.Context(command)
        for name in command.list_commands(ctx):
            if child := command.get_command(ctx, name):
                yield from walk(child, *path, name)


def make_configurable(root: click.Command) -> None:
    """Give each command --config and --log-format, and each option its variable."""
    for _, command in walk(root):
        if isinstance(command, click.Group) and not options_of(command):
            continue
        command.params.append(
            click.Option(
                ["--config"],
                type=click.Path(exists=True, dir_okay=False, path_type=Path),
                is_eager=True,
                expose_value=False,
                callback=_read_defaults,
                help="A TOML file of options.",
            )
        )
        command.params.append(logs.format_option())
        for option in options_of(command):
            option.envvar = variable_of(option)
            if option.multiple:
                # Column names have spaces in them, so a variable lists its values with commas.
                option.type = copy.copy(option.type)
                option.type.envvar_list_splitter = ","  # type: ignore[misc]


def _read_defaults(ctx: click.Context, _: click.Parameter, file: Path | None) -> None:
    """Top-level keys serve every command that has the option; a [command] table serves one."""
    if file is None:
        return
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"{file}: {error}") from None
    known: dict[str, set[str]] = {}
    for path, command in walk(ctx.find_root().command):
        if path:
            known.setdefault(path[0], set()).update(map(key_of, options_of(command)))
    tables = {name: document.pop(name) for name in known if isinstance(document.get(name), dict)}
    shared = _checked(document, set().union(*known.values()), str(file))
    own = {name: _checked(table, known[name], f"{file} [{name}]") for name, table in tables.items()}
    top = ctx
    while top.parent and top.parent.parent:
        top = top.parent
    name = top.command.name or ""
    values = shared | (own.get("run", {}) if name in READ_THE_RUN_TABLE else {}) | own.get(name, {})
    ctx.default_map = _defaults(ctx.command, values, file)


def _checked(table: dict[str, Any], known: set[str], where: str) -> dict[str, Any]:
    table = {key.replace("_", "-"): value for key, value in table.items()}
    for key in table.keys() - (known - {"config"}):
        hint = "".join(f"; did you mean {k!r}?" for k in difflib.get_close_matches(key, known, 1))
        raise SettingsError(f"{where}: there is no option {key!r}{hint}")
    return table


def _defaults(command: click.Command, values: dict[str, Any], file: Path) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for option in options_of(command):
        if option.name and (key := key_of(option)) in values:
            words = list(_words(values[key]))
            if not option.multiple and isinstance(values[key], list | dict):
                raise SettingsError(f"{file}: {key!r} takes one value")
            defaults[option.name] = words if option.multiple else words[0]
    for name, child in getattr(command, "commands", {}).items():
        defaults[name] = _defaults(child, values, file)
    return defaults


def _words(value: Any, key: str = "") -> Iterator[str]:
    """Spell a value as it would be typed, so that it is checked alike. A table is KEY=VALUE."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _words(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            yield from _words(item, key)
    else:
        word = str(value).lower() if isinstance(value, bool) else str(value)
        yield f"{key}={word}" if key else word
