"""streamxml as the benchmarks run it: in process for accuracy, and as a command for speed."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from benchmarks.datasets import Accuracy, DataSet, K
from streamxml.codecs.reader import Reader
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event, EventBatch
from streamxml.events.record import Record
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings
from streamxml.model.tokenised import Tokenised, tokenise
from streamxml.service.process import quiet_collector

T = TypeVar("T")

MIB = 1 << 20
BATCH = 1000
TURNS = 10


class Outcome(NamedTuple):
    accuracy: Accuracy
    calibration_error: float
    microseconds: float
    """CPU time in the model per training event."""
    mebibytes: float


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int


def _tokenised(events: Sequence[Event]) -> Tokenised:
    return tokenise(EventBatch.of(events))


def make(name: str = "ensemble", memory: int = 1024 * MIB, **settings: Any) -> Model:
    """Return the model that `--memory` gives, with its kernels loaded."""
    engine = EngineSettings(model=ModelSettings(name, **settings), memory=memory)
    (chosen,) = engine.models().values()
    Model(chosen).step(_tokenised([Event(text="warm", labels=["up"])] * 2), K)
    return Model(chosen)


def train(model: Model, events: Sequence[Event]) -> float:
    """Predict and learn each event. Return the CPU microseconds that one took."""
    start = time.process_time()
    for at in range(0, len(events), BATCH):
        model.step(_tokenised(events[at : at + BATCH]), K)
    return 1e6 * (time.process_time() - start) / len(events)


def train_in_turns(lessons: Sequence[tuple[Model, Sequence[Event]]]) -> list[float]:
    """Do as `train` for each, a part at a time, so that the machine's slow spells hit all alike."""
    totals = [0.0] * len(lessons)
    for turn in range(TURNS):
        for number, (model, events) in enumerate(lessons):
            part = events[turn * len(events) // TURNS : (turn + 1) * len(events) // TURNS]
            totals[number] += train(model, part) * len(part) / len(events)
    return totals


def examine(model: Model, data: DataSet, microseconds: float = 0.0) -> Outcome:
    ranking = model.step(_tokenised(data.questions), K)
    names = ranking.names()
    labels = [names[K * i : K * i + count] for i, count in enumerate(ranking.counts)]
    scored = [list(zip(*pair, strict=False)) for pair in zip(labels, ranking.scores, strict=True)]
    size = sum(model.memory().values()) / MIB
    return Outcome(data.score(labels), data.calibration_error(scored), microseconds, size)


def holdout(data: DataSet, name: str = "ensemble", **settings: Any) -> Outcome:
    model = make(name, **settings)
    return examine(model, data, train(model, data.train))


def on_two_cores(job: Callable[..., T], cases: Iterable[tuple[Any, ...]]) -> list[T]:
    """Return the job's result for each case. Times are a little longer than they are alone."""
    with ProcessPoolExecutor(2) as pool:
        return [future.result() for future in [pool.submit(job, *case) for case in cases]]


def run_command(path: Path, *options: str) -> Usage:
    """Run the daemon over a file on one core, and return what the process used."""
    core = min(os.sched_getaffinity(0))
    command = [sys.executable, "-m", "streamxml", "run", "--input", str(path), "--output", "-"]
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            [*command, "--metrics-addr", "off", *options],
            stdout=subprocess.DEVNULL,
            stderr=errors,
            preexec_fn=lambda: os.sched_setaffinity(0, {core}),
        )
        peak = 0
        # The system's own peak for a child includes the memory of the parent that forked it.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            time.sleep(0.05)
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = 1024 * int(status.split()[0]) if status else peak
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        if process.returncode:
            errors.seek(0)
            raise SystemExit(errors.read().decode())
    return Usage(ended[2].ru_utime + ended[2].ru_stime, peak)


def as_lines(events: Iterable[Event]) -> list[bytes]:
    fields = (
        {"id": e.id, "text": e.text, "features": e.features, "labels": e.labels} for e in events
    )
    return [msgspec.json.encode({k: v for k, v in f.items() if v is not None}) for f in fields]


def write_lines(path: Path, lines: Sequence[bytes]) -> Path:
    path.write_bytes(b"\n".join(lines) + b"\n")
    return path


def predict_and_learn(lines: Sequence[bytes], name: str) -> float:
    """Return the CPU microseconds from an event's bytes to its ranked names and the update."""
    records = [Record(i, str(i), line) for i, line in enumerate(lines)]
    batches = [records[at : at + BATCH] for at in range(0, len(records), BATCH)]
    model, reader = make(name), Reader()
    with quiet_collector():
        start = time.process_time()
        for batch in batches:
            model.step(tokenise(reader.read(batch).events), K).names()
        return 1e6 * (time.process_time() - start) / len(records)
