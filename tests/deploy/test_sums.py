"""The dashboard's figures for several learners, as Prometheus's own evaluator works them out."""

import json
import subprocess

import pytest
import yaml

from tests.broker import require
from tests.data import ROOT

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/streamxml.json").read_text())
QUERIES = {
    (panel["title"], target["legendFormat"]): target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
}


def model(labels, role="learner", learned=100, known=10, scored=100, precision=0.5):
    """Return the series of one model, by selector."""
    own = f'{labels},model="m"'
    series = {
        f'model_info{{{own},role="{role}"}}': "1x10",
        f"abstentions_total{{{labels}}}": f"0+{75 if role == 'replica' else 0}x10",
        f"model_version{{{labels}}}": f"{learned}x10",
        f"labels{{{own}}}": f"{known}x10",
    }
    if role == "learner":
        series[f"window_events{{{own}}}"] = f"{scored}x10"
        series[f'precision_at_k{{{own},k="1"}}'] = f"{precision}x10"
    return series


def reading(labels, per_second):
    published = 60 * per_second if labels == 'instance="r"' else 0
    return {
        f"records_total{{{labels}}}": f"0+{60 * per_second}x10",
        f"published_total{{{labels}}}": f"0+{published}x10",
    }


SHARDED = (
    model('instance="a",partition="0"', scored=100, precision=1)
    | model('instance="a",partition="1"', scored=300, precision=0.5)
    | model('instance="b",partition="2"', scored=400, precision=0.375)
    | model('instance="r",partition="0"', "replica", learned=90)
    | reading('instance="a"', 2)
    | reading('instance="b"', 3)
    | reading('instance="r"', 5)
)
LABEL_SHARDS = (
    model('instance="a",label_shard="0/2"', learned=300, known=10, scored=800)
    | model('instance="b",label_shard="1/2"', learned=290, known=20, scored=800)
    | model('instance="r"', "replica", learned=280, known=30)
    | reading('instance="a",label_shard="0/2"', 5)
    | reading('instance="b",label_shard="1/2"', 5)
    | reading('instance="r"', 5)
)
EXPECTED = {
    ("P@1", "P@1"): 0.5,
    ("Window", "events"): 800,
    ("Learned", "events"): 300,
    ("Throughput", "read"): 5,
    ("Items answered", "answered"): 0.75,
    ("Label growth", "{{model}}"): 30,
}


@pytest.mark.parametrize("series", [SHARDED, LABEL_SHARDS], ids=["sharded", "label shards"])
def test_one_stream_shows_the_same_figures_however_it_is_divided(series, tmp_path):
    require("promtool", "prometheus")
    checks = []
    for panel, value in EXPECTED.items():
        query = QUERIES[panel].replace("$job", ".*").replace("$model", ".+")
        query = f"sum({query.replace('$__rate_interval', '5m')})"
        checks.append({"expr": query, "eval_time": "10m", "exp_samples": [{"value": value}]})
    inputs = [{"series": f"streamxml_{name}", "values": values} for name, values in series.items()]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (file := tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
