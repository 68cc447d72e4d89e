"""The cost of late feedback, and of millions of items that wait for it.

python -m benchmarks.items [late] [backlog]
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from msgspec.structs import replace

from benchmarks import datasets, ours
from benchmarks.ours import MIB
from benchmarks.report import publish
from streamxml.events.event import Event
from streamxml.events.synthetic import Catalogue

ROUNDS = 3
DELAY = 1000
BACKLOGS = (1_000_000, 10_000_000)
CHUNK = 10_000
SCRAMBLE = 0x9E3779B97F4A7C15
"""An odd multiplier, which spreads consecutive numbers over 64 bits without repeating any."""


def late() -> None:
    events = datasets.load("se-physics").train
    items = [replace(event, labels=None) for event in events]
    feedback = [Event(event.id, labels=event.labels) for event in events]
    pairs = [event for pair in zip(items[DELAY:], feedback, strict=False) for event in pair]
    streams = {
        "Labelled events": (events, []),
        "Items, and later their feedback": (items[:DELAY] + pairs + feedback[-DELAY:], []),
        "Labelled events, with `--upsert`": (events, ["--upsert"]),
    }
    seconds: dict[str, list[float]] = {name: [] for name in streams}
    with tempfile.TemporaryDirectory() as folder:

        def run(stream: list[Event], options: list[str]) -> float:
            path = ours.write_lines(Path(folder, "events.jsonl"), ours.as_lines(stream))
            return ours.run_command(path, *options).seconds

        start_up = min(run(events[:2], []) for _ in range(2))
        for _ in range(ROUNDS):
            for name, (stream, options) in streams.items():
                seconds[name].append(run(stream, options) - start_up)
    labelled = seconds["Labelled events"]
    rows = [
        [
            name,
            f"{1e6 * median(rounds) / len(events):.0f}",
            f"{median(x / base for x, base in zip(rounds, labelled, strict=True)):.2f}",
        ]
        for name, rounds in seconds.items()
    ]
    publish("items-late", ["Stream", "µs an item", "Ratio"], rows)


def _lines(count: int, template: Callable[[Event], str]) -> Iterator[bytes]:
    """Yield `count` records in chunks. They repeat a few texts, each time under a new id."""
    ends = [template(event) for event in Catalogue(labels=200).events(CHUNK)]
    for first in range(0, count, CHUNK):
        ids = ((first + n) * SCRAMBLE % 2**64 for n in range(CHUNK))
        lines = (f'{{"id":"{id:016x}",{end}}}\n' for id, end in zip(ids, ends, strict=True))
        yield "".join(lines).encode()


class _Daemon:
    def __init__(self, state: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        options = "--input - --output - --model popularity --memory 256MiB --snapshot-interval 10s"
        command = [sys.executable, "-m", "streamxml", "run", *options.split(), "--state", state]
        self.process = subprocess.Popen(
            [*command, "--metrics-addr", self._address],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.longest_pause = 0.0

    def metric(self, name: str) -> float:
        with urlopen(f"http://{self._address}/metrics") as answer:
            lines = answer.read().decode().splitlines()
        values = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        pause = float(values.get("streamxml_snapshot_pause_seconds", 0))
        self.longest_pause = max(self.longest_pause, pause)
        return float(values.get(name, 0))

    def send(self, chunks: Iterator[bytes]) -> None:
        assert self.process.stdin
        for number, chunk in enumerate(chunks):
            self.process.stdin.write(chunk)
            self.process.stdin.flush()
            if number % 10 == 9:
                self.metric("streamxml_snapshot_pause_seconds")

    def wait_for(self, name: str, value: float) -> None:
        while self.metric(name) < value:
            time.sleep(0.2)

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _backlog(count: int) -> tuple[float, list[str]]:
    """Return the CPU seconds for an item and its feedback, and the other figures as cells."""
    with tempfile.TemporaryDirectory() as state, (daemon := _Daemon(state)).process:
        daemon.send(_lines(CHUNK, lambda event: f'"text":"{event.text}"'))
        daemon.wait_for("streamxml_records_total", CHUNK)
        start_up = daemon.metric("process_cpu_seconds_total")
        daemon.send(islice(_lines(count, lambda event: f'"text":"{event.text}"'), 1, None))
        daemon.wait_for("streamxml_held_items", count)
        daemon.wait_for("streamxml_snapshots_total", daemon.metric("streamxml_snapshots_total") + 1)
        disk = sum(path.stat().st_size for path in Path(state, "working.items").iterdir())
        daemon.send(_lines(count, lambda event: f'"labels":{json.dumps(event.labels)}'))
        daemon.wait_for("streamxml_records_total", 2 * count)
        seconds = daemon.metric("process_cpu_seconds_total") - start_up
        learned, peak = daemon.metric("streamxml_model_version"), daemon.peak_memory()
    cells = [f"{learned:,.0f}", f"{peak / MIB:.0f}", f"{disk / MIB:,.0f}"]
    return seconds / count, [*cells, f"{1000 * daemon.longest_pause:.0f}"]


def backlog() -> None:
    results = {count: _backlog(count) for count in BACKLOGS}
    base = results[BACKLOGS[0]][0]
    header = ["Items", "Learned", "Memory, MiB", "Disk, MiB", "Longest pause, ms", "µs an item"]
    rows = [
        [f"{count:,}", *cells, f"{1e6 * seconds:.0f} ({seconds / base:.2f}×)"]
        for count, (seconds, cells) in results.items()
    ]
    publish("items-backlog", header, rows)


if __name__ == "__main__":
    parts = {"late": late, "backlog": backlog}
    for name in sys.argv[1:] or parts:
        parts[name]()
