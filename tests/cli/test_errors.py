"""How any command says why it fails."""

import json
import subprocess
import sys

import pytest

from streamxml.cli import config
from tests.cli.commands import all_commands, streamxml


def test_every_command_takes_a_log_format():
    for name, command in all_commands().items():
        if name != "labels":
            assert "log-format" in map(config.key_of, config.options_of(command)), name


@pytest.mark.parametrize(("flags", "status"), [(["--to", 1], 4), (["--to", "first"], 2), ([], 2)])
def test_in_json_a_usage_error_is_a_line_of_the_log_like_any_other(tmp_path, flags, status):
    command = ["rollback", "--state", tmp_path, *flags, "--log-format", "json"]
    [line] = map(json.loads, streamxml(*command, status=status).stderr.splitlines())
    assert (line["level"], line["exit_code"]) == ("error", status)


def test_a_system_without_unix_modules_is_named():
    script = "import sys; sys.modules['fcntl'] = None; from streamxml.cli import main; main()"
    command = [sys.executable, "-c", script, "run", "--input", "-"]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "runs on Linux and macOS" in done.stderr.splitlines()[-1]
