"""The deployment files: valid, and in step with the commands and the runbook."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from streamxml.cli import config, main
from streamxml.engine.quantities import parse_size
from streamxml.labels.shard import LabelShard
from tests.broker import require
from tests.data import ROOT

DEPLOY = ROOT / "deploy"
UNIT = DEPLOY / "systemd" / "streamxml.service"
CONDA = "{0}, or micromamba install -c conda-forge {0}"


def check(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def parse(arguments, variables, monkeypatch):
    """Return a command line's options as streamxml would read them, without running it."""
    command = main.get_command(click.Context(main), arguments[0])
    for name, value in variables.items():
        if value is not None:
            monkeypatch.setenv(name, value)
    with click.Context(main) as root:  # Closing it ends the log that parsing starts.
        return command.make_context(arguments[0], arguments[1:], root).params


def test_every_variable_exists():
    known = {
        config.variable_of(option)
        for _, command in config.walk(main)
        for option in config.options_of(command)
    }
    files = [path for path in DEPLOY.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    used = {name for path in files for name in re.findall(r"STREAMXML_[A-Z_]+", path.read_text())}
    assert "STREAMXML_TOPIC" in used and used <= known


def test_the_compose_stack_is_valid_and_its_commands_parse(monkeypatch):
    require("docker-compose", CONDA.format("docker-compose"))
    done = check("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json")
    services = json.loads(done.stdout)["services"]
    daemon, producer = (
        parse(services[name]["command"], services[name]["environment"], monkeypatch)
        for name in ("streamxml", "producer")
    )
    assert daemon["topics"] == (producer["topic"],)
    volumes = [mount["target"] for mount in services["streamxml"]["volumes"]]
    assert str(daemon["fence_file"].parent) in volumes
    assert (
        daemon["bootstrap_servers"]
        in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    )
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        binds = [mount for mount in service.get("volumes", ()) if mount["type"] == "bind"]
        assert all(Path(mount["source"]).is_dir() for mount in binds)


class Workload:
    """The learners or the replicas that one of the Kubernetes folders makes."""

    def __init__(self, folder, name):
        require("kustomize", CONDA.format("kustomize"))
        built = list(yaml.safe_load_all(check("kustomize", "build", DEPLOY / folder).stdout))
        [settings] = (resource for resource in built if resource["kind"] == "ConfigMap")
        [resource] = (
            resource
            for resource in built
            if resource["metadata"]["name"] == name and "template" in resource["spec"]
        )
        self.kind, self.spec, self.variables = resource["kind"], resource["spec"], settings["data"]
        [self.container] = self.spec["template"]["spec"]["containers"]
        assert self.container["envFrom"][0]["configMapRef"]["name"] == settings["metadata"]["name"]

    def options(self, monkeypatch, pod=0):
        variables = self.variables | {x["name"]: str(pod) for x in self.container.get("env", ())}
        arguments = [
            re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], argument)
            for argument in self.container["args"]
        ]
        return parse(arguments, variables, monkeypatch)

    def has_memory_for(self, models):
        """By the rule in docs/sizing.md."""
        limit = parse_size(self.container["resources"]["limits"]["memory"] + "B")
        return limit >= 2 * models * parse_size(self.variables["STREAMXML_MEMORY"]) + (512 << 20)


def workloads(folder):
    return Workload(folder, "streamxml-learner"), Workload(folder, "streamxml-replica")


def test_the_kubernetes_manifests_build_and_their_commands_parse(monkeypatch):
    learner, replica = workloads("kubernetes")
    for workload in (learner, replica):
        probes = (workload.container[f"{name}Probe"] for name in ("liveness", "readiness"))
        assert [probe["httpGet"]["path"] for probe in probes] == ["/healthz", "/readyz"]
        assert workload.has_memory_for(1)
    options = learner.options(monkeypatch)
    assert (learner.kind, learner.spec["replicas"], options["replicated"]) == (
        "StatefulSet",
        1,
        True,
    )
    assert replica.options(monkeypatch)["states"] == (options["publish_snapshots"],)
    volumes = [mount["mountPath"] for mount in learner.container["volumeMounts"]]
    assert str(options["fence_file"].parent) in volumes


def test_sharded_learners_share_the_state_that_their_replicas_read(monkeypatch):
    learner, replica = workloads("kubernetes-sharded")
    options = learner.options(monkeypatch)
    assert learner.kind == "Deployment"
    assert learner.spec.keys() == {"replicas", "selector", "template"}
    assert [mount["name"] for mount in learner.container["volumeMounts"]] == ["tmp"]
    assert options["sharded"] and not (options["publish_snapshots"] or options["fence_file"])
    assert replica.options(monkeypatch)["states"] == (options["state"],)
    assert learner.has_memory_for(12 // (learner.spec["replicas"] - 1))
    assert replica.has_memory_for(12)


def test_the_pods_of_label_shards_make_the_whole_set_that_their_replicas_read(monkeypatch):
    learner, replica = workloads("kubernetes-label-shards")
    count = learner.spec["replicas"]
    pods = [learner.options(monkeypatch, pod) for pod in range(count)]
    assert [pod["label_shard"] for pod in pods] == [LabelShard(i, count) for i in range(count)]
    states = replica.options(monkeypatch)["states"]
    assert states == tuple(pod["publish_snapshots"] for pod in pods)
    assert len(set(states)) == count
    assert replica.has_memory_for(count)


def test_each_stream_in_a_cluster_is_scraped_as_its_own_job(tmp_path):
    require("promtool", "prometheus")
    [job] = yaml.safe_load((DEPLOY / "prometheus/kubernetes.yaml").read_text())["scrape_configs"]
    pods = [("tickets", "streamxml"), ("products", "streamxml"), ("products", "shop")]
    del job["kubernetes_sd_configs"]
    job["static_configs"] = [
        {
            "targets": [f"127.0.0.1:{port}"],
            "labels": {
                "__meta_kubernetes_namespace": namespace,
                "__meta_kubernetes_pod_label_app_kubernetes_io_name": name,
                "__meta_kubernetes_pod_container_port_name": "http",
            },
        }
        for port, (namespace, name) in enumerate(pods, 1)
    ]
    (settings := tmp_path / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    done = check("promtool", "check", "service-discovery", "--timeout=1s", settings, "streamxml")
    jobs = {target["labels"].get("job") for target in json.loads(done.stdout)}
    assert jobs - {None} == {"streamxml/tickets", "streamxml/products"}

    monitor = yaml.safe_load((DEPLOY / "kubernetes/pod-monitor.yaml").read_text())
    [rule] = monitor["spec"]["podMetricsEndpoints"][0]["relabelings"]
    assert list(rule.values()) == list(job["relabel_configs"][-1].values())


def test_the_systemd_command_parses(monkeypatch):
    [line] = re.findall("^ExecStart=(.*)", UNIT.read_text(), re.MULTILINE)
    arguments = line.replace("/etc/streamxml", str(UNIT.parent)).split()[1:]
    assert parse(arguments, {}, monkeypatch)["topics"] == ("events",)


def test_the_systemd_unit_is_valid(tmp_path):
    require("systemd-analyze", "systemd")
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/streamxml/bin/streamxml", sys.executable))
    assert UNIT.name not in check("systemd-analyze", "verify", unit).stderr


def test_the_dockerfile_copies_what_exists_and_drops_root():
    dockerfile = (DEPLOY / "docker" / "Dockerfile").read_text()
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE)
    assert copies and all((ROOT / path).exists() for line in copies for path in line.split())
    assert re.search(r"^USER [1-9]", dockerfile, re.MULTILINE)
    [extras] = re.findall(r"/src\[(.*)\]", dockerfile)
    project = (ROOT / "pyproject.toml").read_text()
    assert all(f"\n{extra} = [" in project for extra in extras.split(","))


def test_the_entrypoint_copies_the_kernels_and_runs_the_command(tmp_path):
    entrypoint = shutil.copy(DEPLOY / "docker" / "entrypoint", tmp_path)
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "index").touch()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert "Usage: streamxml" in check(entrypoint, "--help", env=variables).stdout
    assert (tmp_path / "cache" / "index").exists()


@pytest.mark.slow
def test_the_images_compile_step_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["compile_kernels.py", "fast"])
    runpy.run_path(str(DEPLOY / "docker" / "compile_kernels.py"), run_name="__main__")
    assert capsys.readouterr().out == "compiling fast\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", ["check config prometheus.yaml", "test rules rules.test.yaml"]
)
def test_promtool_passes(arguments):
    require("promtool", "prometheus")
    assert "SUCCESS" in check("promtool", *arguments.split(), cwd=DEPLOY / "prometheus").stdout


def test_every_alert_has_a_test_and_a_runbook_entry():
    rules, cases = (
        (DEPLOY / "prometheus" / f).read_text() for f in ("rules.yaml", "rules.test.yaml")
    )
    alerts = set(re.findall(r"- alert: (\w+)", rules))
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    assert alerts == set(re.findall(r"alertname: (\w+)", cases))
    assert alerts == set(re.findall(r"^## (Streamxml\w+)", runbook, re.MULTILINE))
