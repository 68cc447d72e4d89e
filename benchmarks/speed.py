"""The whole command beside Vowpal Wabbit and on two cores, and one text beside fastText.

python -m benchmarks.speed [SET...]

A machine's speed drifts, so the systems take turns, and each ratio is taken within a round.
"""

import hashlib
import lzma
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks import datasets, ours, peers
from benchmarks.datasets import K
from benchmarks.report import publish
from streamxml import Classifier

PRESETS = ("fast", "ensemble")
ROUNDS = 5
CALL_ROUNDS, CALLS = 9, 1000


class Run(NamedTuple):
    cpu: float
    wall: float
    output: str
    """A digest of the predictions."""


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Keep this process, and those that it starts, to some of its cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def raw_lines(data: datasets.DataSet) -> list[bytes]:
    source = datasets.DATA / data.name / "train.jsonl.xz"
    if source.exists():
        return lzma.decompress(source.read_bytes()).splitlines()
    return ours.as_lines(data.train)


def run_command(events: Path, preset: str, cores: int) -> Run:
    """Return the seconds that `streamxml run` takes from one file to another."""
    output = events.with_name("predictions.jsonl")
    command = [sys.executable, "-m", "streamxml", "run", "--model", preset, "--metrics-addr", "off"]
    command += ["--input", str(events), "--output", str(output)]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with on_cores(cores):
        subprocess.run(command, check=True, capture_output=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    digest = hashlib.sha256(output.read_bytes()).hexdigest()
    output.unlink()
    return Run(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, wall, digest)


def ratio_cell(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
    return f"**{median(ratios):.2f}×** ({min(ratios):.2f} to {max(ratios):.2f})"


def whole_command(name: str, folder: Path) -> tuple[list[list[str]], list[list[str]]]:
    """Return a set's rows for the table beside VW, and for that of two cores."""
    data = datasets.load(name)
    lines, vectors = raw_lines(data), peers.Vectors(data, folder)
    events = ours.write_lines(folder / "events.jsonl", lines)
    two_events = ours.write_lines(folder / "start-up.jsonl", lines[:2])
    vw: list[float] = []
    runs: dict[tuple[str, int], list[Run]] = defaultdict(list)
    start_ups: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for _ in range(ROUNDS):
        with on_cores(1):
            vw.append(peers.vw_microseconds(vectors))
        for preset in PRESETS:
            for cores in 1, 2:
                start_ups[preset, cores].append(run_command(two_events, preset, cores))
                runs[preset, cores].append(run_command(events, preset, cores))

    beside_vw, two_cores = [], []
    for preset in PRESETS:
        if len({run.output for cores in (1, 2) for run in runs[preset, cores]}) > 1:
            raise SystemExit(f"the predictions of {preset} on {name} differ between runs")
        idle_cpu = median(run.cpu for run in start_ups[preset, 1])
        idle_wall = {n: median(run.wall for run in start_ups[preset, n]) for n in (1, 2)}
        cpu = [1e6 * (run.cpu - idle_cpu) / len(lines) for run in runs[preset, 1]]
        one, two = (
            [len(lines) / (run.wall - idle_wall[n]) for run in runs[preset, n]] for n in (1, 2)
        )
        case = [name, f"`{preset}`"]
        beside_vw.append([*case, f"{median(vw):.0f}", f"{median(cpu):.1f}", ratio_cell(vw, cpu)])
        two_cores.append(
            [*case, f"{median(one):,.0f}", f"{median(two):,.0f}", ratio_cell(two, one)]
        )
    return beside_vw, two_cores


def train_fasttext(data: datasets.DataSet, folder: Path) -> Any:
    """Return a model of the shape that suits the set. More epochs would not change its time."""
    import fasttext

    lines = [
        "".join(f"__label__{label} " for label in event.labels or ()) + (event.text or "").lower()
        for event in data.train
    ]
    path = ours.write_lines(folder / "fasttext.txt", [line.encode() for line in lines])
    return fasttext.train_supervised(
        str(path), loss="ova", wordNgrams=2, dim=64, bucket=500_000, epoch=1, thread=1, verbose=0
    )


def single_calls(folder: Path) -> list[list[str]]:
    data = datasets.load("se-physics")
    fast_text, classifiers = train_fasttext(data, folder), {x: Classifier(x) for x in PRESETS}
    for classifier in classifiers.values():
        classifier.learn_many({"text": event.text, "labels": event.labels} for event in data.train)
    texts = [event.text for event in data.test]
    examples = [{"text": event.text, "labels": event.labels} for event in data.test]
    peer = "fastText's `predict`"
    # fastText gets a list of one text, since its call for a bare string fails under NumPy 2.
    calls: dict[str, tuple[Callable[[Any], object], Sequence[Any]]] = {
        peer: (lambda text: fast_text.predict([text.lower()], K), texts)
    }
    for preset, classifier in classifiers.items():
        calls[f"`predict`, `{preset}`"] = classifier.predict, texts
        calls[f"`learn`, `{preset}`"] = classifier.learn, examples

    times: dict[str, list[float]] = {name: [] for name in calls}
    for first in range(0, CALL_ROUNDS * CALLS, CALLS):
        for name, (call, arguments) in calls.items():
            with peers.cpu_clock() as clock:
                for argument in arguments[first : first + CALLS]:
                    call(argument)
            times[name].append(1e6 * clock.seconds / CALLS)
    return [
        [name, f"{median(rounds):.0f}", "" if name == peer else ratio_cell(rounds, times[peer])]
        for name, rounds in times.items()
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        tables = [whole_command(name, folder) for name in sys.argv[1:] or datasets.TIMED]
        header = ["Set", "Model", "VW PLT (µs)", "streamxml (µs)", "Speed over VW's"]
        publish("speed-vw", header, [row for rows, _ in tables for row in rows])
        header = ["Set", "Model", "One core", "Two cores", "Gain"]
        publish("speed-cores", header, [row for _, rows in tables for row in rows])
        publish("speed-calls", ["Call", "µs", "Time over fastText's"], single_calls(folder))


if __name__ == "__main__":
    main()
