"""Every command that the docs and `--help` show is parsed, and run if it needs only files."""

import lzma
import re
import shlex
import shutil
import sys
from importlib.util import find_spec

import click
import pytest

from streamxml.cli import config, main
from streamxml.state.store import Store
from tests.cli.commands import all_commands, streamxml
from tests.data import ROOT

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHELL_BLOCK = re.compile(
    r"^```(?:sh|bash|shell|console)?\n(.*?)^```$|^```\w+\n.*?^```$", re.M | re.S
)
XC_FILE = "40 2 2\n" + "0 0:1\n1 1:1\n" * 20
ONLY_PARSED = {"produce", "serve", "undo", "forget"}
"""These need a broker, or times and ids that only the reader's own state has."""
NEEDS_A_SERVER = {"--topic", "--bootstrap-servers"}


def shown(text):
    """Return the words of each command in some lines of shell, up to any pipe or redirection."""
    commands = []
    for line in text.replace("\\\n", " ").splitlines():
        for part in re.split(r" (?:\||&&) ", line.strip().removeprefix("$ ")):
            if re.match(r"(\S*/)?(streamxml|python3?) |deploy/|examples/", part):
                unquoted_redirection = r' [<>] (?=(?:[^"]*"[^"]*")*[^"]*$)'
                command = re.split(unquoted_redirection, part)[0]
                program, *arguments = shlex.split(command, comments=True)
                commands.append([re.sub(r".*/bin/", "", program), *arguments])
    return commands


def on_page(page):
    return shown("\n".join(SHELL_BLOCK.findall(page.read_text())))


def in_help(command):
    return shown((command.help or "").partition("\b")[2])


SOURCES = {str(page.relative_to(ROOT)): on_page(page) for page in PAGES}
SOURCES |= {
    f"{name} --help": in_help(c) for name, c in {"streamxml": main, **all_commands()}.items()
}
SOURCES = {name: commands for name, commands in SOURCES.items() if commands}


def parse(arguments):
    """Check the names and values on a command line, without opening its files."""
    command = main
    while isinstance(command, click.Group) and not arguments[0].startswith("-"):
        name, *arguments = arguments
        command = command.get_command(click.Context(command), name)
        assert command, f"there is no command {name}"
    ctx = click.Context(command)
    given, rest, _ = command.make_parser(ctx).parse_args(list(arguments))
    assert not rest, f"unexpected: {rest}"
    for option in config.options_of(command):
        assert option.name in given or not option.required, f"{option.opts} is missing"
        if option.name in given and not isinstance(option.type, click.Path | click.File):
            option.type_cast_value(ctx, given[option.name])


def check_script(program, arguments):
    if not program.startswith("python"):
        assert (ROOT / program).is_file()
    elif arguments[0] == "-m":
        assert arguments[1] in sys.stdlib_module_names or find_spec(arguments[1])
    elif arguments[0].endswith(".py"):
        assert (ROOT / arguments[0]).is_file()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The files that the docs suppose a reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name in "tickets.csv", "new-tickets.csv", "history.csv":
        shutil.copy(folder / "examples" / "tickets.csv", folder / name)
    started = (ROOT / "docs" / "getting-started.md").read_text()
    for name in "tickets.jsonl", "events.jsonl":
        (folder / name).write_text(re.search("```json\n(.*?)```", started, re.S)[1])
    for name in "train.txt", "test.txt":
        (folder / name).write_text(XC_FILE)
        (folder / f"{name}.xz").write_bytes(lzma.compress(XC_FILE.encode()))
    state = folder / "state"
    streamxml("run", "--input", folder / "history.csv", "--state", state, "--metrics-addr", "off")
    Store(state).path(1).rename(Store(state).path(41))
    return folder


@pytest.mark.parametrize("source", SOURCES)
def test_the_commands_work(source, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    monkeypatch.setenv("STREAMXML_METRICS_ADDR", "off")
    monkeypatch.setenv("STREAMXML_EVENTS", "200")  # The demo would go on until it is stopped.
    for program, *arguments in SOURCES[source]:
        if program != "streamxml":
            check_script(program, arguments)
            continue
        parse(arguments)
        if arguments[0] not in ONLY_PARSED and not NEEDS_A_SERVER & {*arguments}:
            streamxml(*arguments, input=(files / "tickets.jsonl").read_text())


@pytest.mark.parametrize(
    "line", ["rn --topic a", "run --topik a", "run --topic a --model none", "export --to a"]
)
def test_a_wrong_command_would_be_noticed(line):
    with pytest.raises((AssertionError, click.UsageError)):
        parse(line.split())


def test_commands_are_found_on_the_pages():
    assert ["streamxml", "inspect", "--state", "./state"] in SOURCES["docs/snapshots.md"]
