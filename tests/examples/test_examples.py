import os
import runpy
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from streamxml.cli import main
from streamxml.state.store import Store
from tests.data import ROOT

EXAMPLES = ROOT / "examples"
TICKETS = 150


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_the_river_pipeline(monkeypatch, capsys):
    run_example("river_pipeline.py", monkeypatch)
    figures = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert list(figures) == ["Precision@1", "PSPrecision@3"]
    assert all(float(figure.rstrip("%")) > 65 for figure in figures.values())


def test_the_tickets_are_evaluated_without_a_warning():
    result = CliRunner().invoke(main, ["evaluate", str(EXAMPLES / "tickets.csv")])
    assert "Scored 150 events" in result.stdout and "warning" not in result.stderr


def test_late_feedback_is_sent_joined_and_read_back(broker, tmp_path, monkeypatch, capsys):
    topic = broker.topic(2)
    run_example("send_late_feedback.py", monkeypatch, topic, broker.address)
    daemon = ["run", "--topic", topic, "--state", tmp_path, "--exit-at-end", "--metrics-addr=off"]
    result = CliRunner().invoke(main, [*daemon, "--bootstrap-servers", broker.address])
    assert result.exit_code == 0, result.output
    assert Store(tmp_path).load()[0].report().joins["joined"] == TICKETS

    capsys.readouterr()
    run_example("read_predictions.py", monkeypatch, f"{topic}.predictions", broker.address)
    routes = dict(line.split(" -> ") for line in capsys.readouterr().out.splitlines())
    assert len(routes) == TICKETS
    assert {"a person", "'printer'"} <= set(routes.values())


def test_the_walk_from_csv_to_daemon(broker, tmp_path):
    topic, path = broker.topic(), f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [EXAMPLES / "csv_to_daemon.sh", topic, tmp_path, broker.address],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "P@1" in done.stdout and "Retired labels" in done.stdout
    [prediction] = broker.predictions(topic)
    labels = [item["label"] for item in prediction["predictions"]]
    assert (prediction["model_version"], labels[0], "urgent" in labels) == (
        TICKETS,
        "printer",
        False,
    )
