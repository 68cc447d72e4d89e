"""CPU time against Vowpal Wabbit's, in alternating rounds, since a machine's speed drifts."""

import lzma
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import datasets, ours, peers
from benchmarks.report import publish

PRESETS = ("fast", "ensemble")
ROUNDS = {"se-physics": 5, "gutenberg-subjects": 3, "debian-depends": 3}


def raw_lines(data: datasets.DataSet) -> list[bytes]:
    source = datasets.DATA / data.name / "train.jsonl.xz"
    if source.exists():
        return lzma.decompress(source.read_bytes()).splitlines()
    return ours.as_lines(data.train)


def whole_command(lines: list[bytes], preset: str, folder: Path) -> float:
    """Return the CPU microseconds per event of `streamxml run`, without its start-up."""
    start_up, whole = (
        ours.run_command(ours.write_lines(folder / "events.jsonl", part), "--model", preset).seconds
        for part in (lines[:2], lines)
    )
    return 1e6 * (whole - start_up) / len(lines)


def measure(name: str, folder: Path) -> list[list[str]]:
    data = datasets.load(name)
    lines, vectors = raw_lines(data), peers.Vectors(data, folder)
    vw: list[float] = []
    times: dict[str, list[tuple[float, float]]] = {preset: [] for preset in PRESETS}
    for _ in range(ROUNDS[name]):
        vw.append(peers.vw_microseconds(vectors))
        alone = {preset: ours.predict_and_learn(lines, preset) for preset in PRESETS}
        for preset in PRESETS:
            times[preset].append((alone[preset], whole_command(lines, preset, folder)))

    def cell(rounds: tuple[float, ...]) -> str:
        ratios = [theirs / mine for theirs, mine in zip(vw, rounds, strict=True)]
        spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
        return f"{median(rounds):.1f} µs, **{median(ratios):.1f}×** ({spread})"

    return [
        [name, f"{median(vw):.0f} µs", f"`{preset}`", *map(cell, zip(*rounds, strict=True))]
        for preset, rounds in times.items()
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in ROUNDS for row in measure(name, Path(folder))]
    publish("speed", ["Set", "VW PLT", "Model", "Prediction and update", "Whole command"], rows)


if __name__ == "__main__":
    main()
