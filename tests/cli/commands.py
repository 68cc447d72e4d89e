"""Run the command line in this process, and describe its options.

`python -m tests.cli.commands` rewrites the table of options in docs/configuration.md.
"""

import json

import click
from click.testing import CliRunner

from streamxml.cli import config, main
from tests.data import ROOT

PAGE = ROOT / "docs" / "configuration.md"
START, END = "<!-- options -->\n", "<!-- end -->\n"


def streamxml(*arguments, status=0, **details):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **details)
    assert result.exit_code == status, result.output
    return result


def write_events(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def all_commands():
    return {" ".join(path): command for path, command in config.walk(main) if path}


def _row(option):
    ctx = click.Context(main)
    flag = f"--{config.key_of(option)}"
    value = "" if option.is_flag else f" {option.make_metavar(ctx).removesuffix(' RANGE')}"
    meaning, _, default = (option.help or "").removesuffix("]").partition("  [default: ")
    if option.show_default:
        default = str(option.get_default(ctx))
    if isinstance(option.type, click.Choice) and not option.metavar:
        value = " CHOICE"
        meaning += " One of " + ", ".join(f"`{choice}`" for choice in option.type.choices) + "."
    meaning += " Repeatable." * option.multiple + " Required." * option.required
    cells = f"`{flag}{value}`", default and f"`{default}`", meaning
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def options_table():
    """Return each option once, under the commands that take it."""
    takers = {}
    for name, command in all_commands().items():
        for option in config.options_of(command):
            takers.setdefault(_row(option), {})[name.split()[0]] = None
    sections = {}
    for row, names in takers.items():
        sections.setdefault(tuple(names), []).append(row)
    return "".join(
        f"\n### {', '.join(names)}\n\n| Option | Default | Meaning |\n|---|---|---|\n"
        + "".join(sections[names])
        for names in sorted(sections, key=len)
    )


def updated_page():
    before, _, rest = PAGE.read_text().partition(START)
    return before + START + options_table() + END + rest.partition(END)[2]


if __name__ == "__main__":
    PAGE.write_text(updated_page())
