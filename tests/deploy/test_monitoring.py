"""The dashboard and the rules, on a real Prometheus that scrapes the daemon on a real broker."""

import itertools
import json
import math
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from streamxml.transport.kafka.producer import Sender
from tests.broker import HOST, STREAMXML, free_port, require, until
from tests.data import ROOT
from tests.engine.helpers import labelled

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboards" / "streamxml.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
RULES = yaml.safe_load((DEPLOY / "prometheus" / "rules.yaml").read_text())
OF_SEVERAL_LEARNERS = ("streamxml_label_shards", "streamxml_spread_total")
"""A lone learner declares these, and may have no series of them."""
VARIABLES = {"$job": "streamxml", "$model": ".+", "$__rate_interval": "5m", "$__range": "1h"}


def test_every_panel_has_a_unit_a_description_and_the_chosen_data_source():
    assert [v["name"] for v in DASHBOARD["templating"]["list"]] == ["datasource", "job", "model"]
    for panel in PANELS:
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"], panel["title"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert all('job=~"$job"' in target["expr"] for target in panel["targets"])


@contextmanager
def running(command, log):
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield lambda: process.poll() is None or pytest.fail(log.read_text()[-3000:])
        finally:
            process.kill()


class Stack:
    """Prometheus's API, and a supply of events for the daemon that it scrapes."""

    def __init__(self, sender, daemon, prometheus, checks):
        self.daemon, self._prometheus = daemon, prometheus
        self._sender, self._checks, self._seeds = sender, checks, itertools.count()

    def feed(self):
        assert all(alive() for alive in self._checks)
        for event in labelled(10, next(self._seeds)):
            item = {"id": event.id, "text": event.text}
            for record in (item, {"id": event.id, "labels": event.labels}):
                self._sender.send(json.dumps(record).encode())
        self._sender.send(b"not JSON")
        self._sender.flush()

    def metrics(self):
        with urllib.request.urlopen(f"http://{self.daemon}/metrics") as response:
            return response.read()

    def api(self, path, **parameters):
        """Return the answer's data, or None while Prometheus starts."""
        url = f"http://{self._prometheus}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with urllib.request.urlopen(url) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, (parameters, error.read())
        except urllib.error.URLError:
            pass
        return None

    def query(self, expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        found = (self.api("query", query=expression) or {}).get("result", ())
        return [series for series in found if math.isfinite(float(series["value"][1]))]

    def wait_for(self, expression):
        """Keep events flowing until the expression has data, and return its series."""
        return until(lambda: self.query(expression) or self.feed(), f"data from {expression}")


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    require("prometheus", "prometheus")
    folder, topic = tmp_path_factory.mktemp("monitoring"), broker.topic(2)
    daemon, prometheus = f"{HOST}:{free_port()}", f"{HOST}:{free_port()}"
    settings = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yaml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
    settings["scrape_configs"][0]["static_configs"] = [{"targets": [daemon]}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    commands = {
        "daemon": [
            *(*STREAMXML, "run", f"--topic={topic}", f"--bootstrap-servers={broker.address}"),
            *(f"--metrics-addr={daemon}", f"--state={folder / 'state'}", "--snapshot-interval=2s"),
            *("--challenger=popularity", "--memory=64MiB", "--precision=0.8"),
        ],
        "prometheus": [
            *("prometheus", f"--config.file={folder / 'prometheus.yaml'}"),
            *(f"--storage.tsdb.path={folder / 'data'}", f"--web.listen-address={prometheus}"),
        ],
    }
    with ExitStack() as exits:
        checks = [exits.enter_context(running(c, folder / f"{n}.log")) for n, c in commands.items()]
        sender = exits.enter_context(Sender(broker.settings(), topic))
        yield Stack(sender, daemon, prometheus, checks)


def test_every_panel_returns_data_with_the_labels_that_its_legend_names(stack):
    for panel in PANELS:
        for target in panel["targets"]:
            named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            for series in stack.wait_for(target["expr"]):
                assert named <= set(series["metric"]), panel["title"]


def test_the_variables_find_the_job_and_the_models(stack):
    found = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found[label] = {series["metric"][label] for series in stack.wait_for(selector)}
    assert found == {"job": {"streamxml"}, "model": {"ensemble", "popularity"}}


def test_every_rule_evaluates_and_reads_series_that_exist(stack):
    for rule in (rule for group in RULES["groups"] for rule in group["rules"]):
        for selector in re.findall(r"[\w:]*streamxml_[\w:]+(?:{.*?})?", rule["expr"]):
            if selector in OF_SEVERAL_LEARNERS:
                assert f"# TYPE {selector} ".encode() in stack.metrics()
            else:
                stack.wait_for(selector.replace('partition!=""', ""))
        stack.wait_for(rule.get("record") or f"({rule['expr']}) or vector(0)")
    health = {rule["health"] for group in stack.api("rules")["groups"] for rule in group["rules"]}
    assert health == {"ok"}


def test_the_daemons_metrics_are_clean_and_show_it_learning(stack):
    stack.wait_for('streamxml_precision_at_k{model="ensemble", k="1"} > 0.8')
    page = stack.metrics()
    done = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
