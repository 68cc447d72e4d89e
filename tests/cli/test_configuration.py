import shlex
import subprocess
import sys

import click
import pytest

from streamxml.cli import config
from streamxml.cli.options.types import DURATION, SIZE
from streamxml.cli.terminal import printable
from tests.cli.commands import PAGE, all_commands, streamxml, updated_page

HELP_EVERYWHERE = """
import sys
from streamxml.cli import config
from streamxml.cli import main
for path, _ in config.walk(main):
    main([*path, "--help"], standalone_mode=False)
sys.exit(", ".join({"numba", "river"}.intersection(sys.modules)) or 0)
"""


def test_help_loads_neither_numba_nor_river():
    done = subprocess.run([sys.executable, "-c", HELP_EVERYWHERE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Usage:") == 1 + len(all_commands())


@pytest.mark.parametrize("name", all_commands())
def test_help_has_an_example_whose_flags_exist(name):
    lines = streamxml(*name.split(), "--help").stdout.splitlines()
    examples = [line for line in lines if line.strip().startswith(f"streamxml {name} ")]
    assert examples
    related = [c for n, c in all_commands().items() if n.split()[0] == name.split()[0]]
    flags = {flag for command in related for param in command.params for flag in param.opts}
    for example in examples:
        assert {word for word in shlex.split(example) if word.startswith("--")} <= flags


def test_every_option_has_help_and_a_variable():
    for command in all_commands().values():
        for option in config.options_of(command):
            assert option.help, option
            assert option.envvar == config.variable_of(option)


def test_the_docs_list_every_option():
    assert PAGE.read_text() == updated_page(), "run: python -m tests.cli.commands"


@pytest.fixture
def settle(tmp_path, monkeypatch):
    """Return the values that `evaluate` would be given."""
    file = tmp_path / "streamxml.toml"

    def settle(toml, *flags, status=0, **variables):
        values = {}
        monkeypatch.setattr(all_commands()["evaluate"], "callback", values.update)
        file.write_text(toml)
        variables["STREAMXML_CONFIG"] = str(file)
        result = streamxml("evaluate", "-", *flags, env=variables, status=status)
        return result.stderr if status else values

    return settle


def test_a_flag_wins_then_the_variable_then_the_table_then_the_file(settle):
    both = "top-k = 2\n[evaluate]\ntop_k = 3\n[run]\ntop-k = 9"
    assert settle("")["top_k"] == 5
    assert settle("top-k = 2\ntopic = 'for-other-commands'")["top_k"] == 2
    assert settle(both)["top_k"] == 3
    assert settle(both, STREAMXML_TOP_K="4")["top_k"] == 4
    assert settle(both, "--top-k", "6", STREAMXML_TOP_K="4")["top_k"] == 6


def test_lists_tables_and_switches(settle):
    values = settle("json = true\ntext-field = 'a b'\n[set]\nsparse-index.row_size = 32")
    assert values["as_json"] and ("a b",) in values.values()
    assert (("sparse-index.row_size", "32"),) in values.values()
    assert ("a b", "c") in settle("", STREAMXML_TEXT_FIELD="a b,c").values()
    assert settle("json = true", STREAMXML_JSON="false")["as_json"] is False


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("topk = 1", "no option 'topk'; did you mean 'top-k'"),
        ("[evaluate]\ntopic = 'a'", "[evaluate]: there is no option 'topic'"),
        ("top-k = 1.5", "'1.5' is not a valid integer"),
        ("top-k = [1]", "takes one value"),
        ("top-k = ", "streamxml.toml: Invalid value"),
    ],
)
def test_a_bad_file_is_refused_by_name(settle, toml, message):
    assert message in settle(toml, status=2)


def test_sizes_and_durations():
    sizes = [SIZE.convert(text, None, None) for text in ("1.5GiB", "2 mb", "3K", 4)]
    assert sizes == [3 * 2**29, 2 * 10**6, 3072, 4]
    assert [DURATION.convert(text, None, None) for text in ("250ms", "2h", "9")] == [0.25, 7200, 9]
    with pytest.raises(click.BadParameter, match="such as 512MiB"):
        SIZE.convert("-1 lots", None, None)


def test_users_text_cannot_steer_the_terminal():
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"
