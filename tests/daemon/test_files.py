"""`streamxml run` on files and pipes, and the process around it."""

import base64
import json
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from streamxml.cli import main
from streamxml.service.task import Task
from streamxml.state.store import Store
from tests.broker import DEADLINE_SECONDS, until
from tests.daemons import (
    SMALL_FLAGS,
    events,
    fingerprint,
    read_lines,
    saved_engine,
    spawned,
    write_lines,
)


def streamxml(*arguments, code=0, **details):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **details)
    assert result.exit_code == code, result.output
    return result


def run(*arguments, **details):
    return streamxml("run", *SMALL_FLAGS, *arguments, **details)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_pipe_gets_one_line_per_item_and_nothing_is_kept(tmp_path):
    text = "".join(json.dumps(event) + "\n" for event in events(50))
    result = run("--input", "-", "--output", "-", input=text)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(p["id"], p["model_version"]) for p in lines] == [(f"e{n}", n) for n in range(50)]
    assert lines[0]["predictions"] == []
    assert not list(tmp_path.iterdir())


def test_a_resumed_file_ends_like_an_undisturbed_one(tmp_path):
    source = tmp_path / "in.jsonl"
    flags = ["--input", "in.jsonl", "--state", "state", "--output", "out"]
    flags += ["--dead-letter-file", "refused"]
    for start in (0, 1500, 3000):
        write_lines(source, [*events(1500, start), []], "a")
        run(*flags)
    # As after a kill: the outputs are ahead of the newest snapshot, and end in half a line.
    Store("state").path(3).unlink()
    with (tmp_path / "out").open("a") as out:
        out.write('{"id": "e45')
    run(*flags)
    run(*flags)
    run("--input", "in.jsonl", "--state", "straight", "--output", "expected")
    assert (tmp_path / "out").read_bytes() == (tmp_path / "expected").read_bytes()
    assert fingerprint(saved_engine("state")) == fingerprint(saved_engine("straight"))
    letters = read_lines(tmp_path / "refused")
    assert [letter["source"] for letter in letters] == [f"in.jsonl:{n}" for n in (1501, 3002, 4503)]
    assert base64.b64decode(letters[0]["value"]) == b"[]"


def test_several_files_share_a_state_and_a_replaced_one_is_noticed(tmp_path):
    write_lines(tmp_path / "a", events(10))
    write_lines(tmp_path / "b", events(10, 10))
    run("--input", "a", "--state", "state")
    assert run("--input", "./a", "--input", "b", "--state", "state").stdout.count("\n") == 10
    write_lines(tmp_path / "a", events(15, 20))
    assert "--skip-gaps" in run("--input", "a", "--state", "state", code=7).stderr
    run("--input", "a", "--state", "state", "--skip-gaps")
    assert saved_engine("state").learned == 35


def test_field_flags_stay_with_their_file_and_not_with_the_next(tmp_path):
    table = tmp_path / "in.csv"
    table.write_text("name,notes,kinds\noak,large,wood\n")
    run("--input", table, "--state", "state", "--text-field", "name", "--labels-field", "kinds")
    run("--input", write_lines(tmp_path / "own", events(5)), "--state", "state")
    with table.open("a") as file:
        file.write("tin,small,metal\n")
    assert run("--input", table, "--state", "state").stdout.count("\n") == 1
    assert saved_engine("state").learned == 7


def test_a_retired_label_stays_so_through_a_restart_and_a_rollback(tmp_path):
    def predicted_in_next_hundred(start):
        write_lines(tmp_path / "in", events(100, start), "a")
        lines = run("--input", "in", "--state", "state", "--keep-snapshots", 9).stdout.splitlines()
        assert len(lines) == 100
        return {item["label"] for line in lines for item in json.loads(line)["predictions"]}

    assert "label1" in predicted_in_next_hundred(0)
    streamxml("labels", "retire", "label1", "--state", "state")
    assert "label1" not in predicted_in_next_hundred(100)
    streamxml("rollback", "--state", "state", "--to", 1)
    assert "label1" not in predicted_in_next_hundred(200)
    assert saved_engine("state").learned == 200


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ([], 2, "either --topic or --input"),
        (["--input", "in", "--output", "./in"], 2, "cannot also be an output"),
        (["--input", "in", "--replicated"], 2, "go with --topic"),
        (["--input", "in", "--output", "missing/out"], 1, "cannot write to missing/out"),
        (["--input", "wrong"], 3, "were refused"),
        (["--input", "in", "--state", "damaged"], 4, "is damaged"),
    ],
)
def test_failures_have_their_exit_code_and_leave_the_input_alone(tmp_path, flags, code, message):
    write_lines(tmp_path / "in", events(5))
    write_lines(tmp_path / "wrong", [{"price": n} for n in range(50)])
    (tmp_path / "damaged").mkdir()
    Store("damaged").path(1).write_text("not a snapshot")
    assert message in run(*flags, code=code).stderr
    assert len(read_lines(tmp_path / "in")) == 5


def test_json_logs_are_all_json_to_the_last_line(tmp_path):
    write_lines(tmp_path / "wrong", [{"line\nbreak\x1b": n} for n in range(50)])
    result = run("--input", "wrong", "--log-format", "json", code=3)
    lines = [json.loads(line) for line in result.stderr.splitlines()]
    assert (lines[0]["level"], lines[-1]["exit_code"]) == ("warning", 3)


def test_an_open_pipe_is_answered_at_once_and_sigterm_saves():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    flags = ["--input", "-", "--state", "state", "--snapshot-interval", "200ms", *SMALL_FLAGS]
    with spawned("run", *flags, **pipes) as process:
        for event in events(3):
            print(json.dumps(event), file=process.stdin)
            assert json.loads(process.stdout.readline())["id"] == event["id"]
            until(Store("state").numbers)
        process.send_signal(signal.SIGTERM)
        assert process.wait(DEADLINE_SECONDS) == 0
    assert saved_engine("state").learned == 3


def test_the_watchdog_ends_a_process_that_is_blocked_for_ever():
    script = """if True:
        import threading
        from streamxml.service.process import watchdog
        from streamxml.service.health import Health
        with watchdog(Health(0.2)):
            threading.Event().wait()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert done.returncode == 8
    assert b"the loop has not run" in done.stderr


def test_a_doubt_is_voiced_however_short_the_file(tmp_path):
    (tmp_path / "short.csv").write_text("text,tags\noak,wood\ntin,metal\n")
    said = run("--input", "short.csv", "--no-header", "--text-field", 1, "--labels-field", 2).stderr
    assert "looks like a header" in said


def test_a_small_budget_takes_small_batches(tmp_path, monkeypatch):
    sizes, process = [], Task.process
    monkeypatch.setattr(Task, "process", lambda *x: sizes.append(len(x[1].records)) or process(*x))
    run("--input", write_lines(tmp_path / "events", events(3000)), "--memory", "64MiB")
    assert sizes == [1024, 1024, 952]
