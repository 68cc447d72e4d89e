"""The cost of reading each format: `python -m benchmarks.formats [reading] [topics]`."""

import csv
import json
import lzma
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.report import publish
from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.events.record import Record
from streamxml.files.reading import read_records

COPIES = 10
ROUNDS = 3
AVRO = ("id", "string"), ("text", "string"), ("labels", {"type": "array", "items": "string"})
PROTO = """syntax = "proto3";
    message Item { string id = 1; string text = 2; repeated string labels = 3; }"""

Item = dict


def load() -> list[Item]:
    from benchmarks.datasets import DATA

    with lzma.open(DATA / "se-cooking" / "train.jsonl.xz") as file:
        return [item | {"id": str(item["id"])} for item in map(json.loads, file)]


def rows(items: list[Item]) -> Iterator[list[str]]:
    yield ["id", "text", "labels"]
    yield from ([item["id"], item["text"], "|".join(item["labels"])] for item in items)


def lines(spell: Callable[[Item], str], head: str = "") -> Callable[[Path, list[Item]], object]:
    return lambda path, items: path.write_text(head + "".join(spell(x) + "\n" for x in items))


def write_csv(path: Path, items: list[Item]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows(items))


def write_xlsx(path: Path, items: list[Item]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in rows(items):
        sheet.append(row)
    book.save(path)


def write_parquet(path: Path, items: list[Item]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(items), path, row_group_size=10_000)


def words(item: Item) -> list[str]:
    return "".join(char if char.isalnum() else " " for char in item["text"]).split()


def numbers(names: Iterable[str]) -> list[str]:
    return [str(sum(name.encode())) for name in names]


def libsvm(item: Item) -> str:
    return " ".join([",".join(numbers(item["labels"])), *(f"{x}:1" for x in numbers(words(item)))])


ARFF_HEAD = "@relation 'a: -C 1'\n@attribute tag string\n@attribute text string\n@data\n"
FILES: dict[str, Callable[[Path, list[Item]], object]] = {
    "JSON Lines": lines(json.dumps),
    "JSON array in an object": lambda path, items: path.write_text(json.dumps({"items": items})),
    "Debezium JSON": lines(lambda item: json.dumps({"op": "c", "before": None, "after": item})),
    "CSV": write_csv,
    "xlsx": write_xlsx,
    "Parquet": write_parquet,
    "libsvm": lines(libsvm),
    "ARFF": lines(lambda item: f"'{item['labels'][0]}','{' '.join(words(item))}'", ARFF_HEAD),
    "fastText": lines(lambda x: "".join(f"__label__{y} " for y in x["labels"]) + x["text"]),
    "Vowpal Wabbit": lines(lambda x: f"{','.join(numbers(x['labels']))} | {' '.join(words(x))}"),
}


def topic_values(items: list[Item], registry: object) -> dict[str, list[bytes]]:
    from tests.registry import avro_serializer, protobuf_serializer, serialize

    avro, protobuf = avro_serializer(registry, *AVRO), protobuf_serializer(registry, PROTO)
    return {
        "JSON": [json.dumps(item).encode() for item in items],
        "Avro": [serialize(avro, item) for item in items],
        "Protobuf": [serialize(protobuf, item) for item in items],
    }


def read_alone(name: str, path: str, url: str) -> None:
    """In a process of its own, print the CPU seconds after the first batch, and the peak MiB."""
    mapping = FieldMapping(
        schema_registry=url or None, envelope="debezium" * ("Deb" in name) or None
    )
    batches: Iterator[list[Record]] = read_records(path, mapping)
    if url:
        values = (bytes.fromhex(line) for line in Path(path).open())  # noqa: SIM115
        records = (Record(0, "", value) for value in values)
        batches = iter(lambda: list(islice(records, 1000)), [])
    reader = Reader(mapping)
    reader.read(next(batches))
    start = time.process_time()
    count = sum(len(reader.read(records).events) for records in batches)
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(1e6 * (time.process_time() - start) / count, int(peak) / 1024)


def reading() -> None:
    from tests.registry import LocalRegistry

    def measure(name: str, url: str = "") -> list[float]:
        code = "import sys, benchmarks.formats as formats; formats.read_alone(*sys.argv[1:])"
        command = [sys.executable, "-c", code, name, path, url]
        return list(map(float, subprocess.check_output(command).split()))

    items, figures = load(), {}
    with tempfile.TemporaryDirectory() as folder, LocalRegistry() as registry:
        path = Path(folder, "items")
        for name, write in FILES.items():
            for copies in (1, COPIES):
                write(path, items * copies)
                figures.setdefault(name, []).append(measure(name))
        for name, values in topic_values(items, registry).items():
            for copies in (1, COPIES) if name != "JSON" else ():
                path.write_text("".join(value.hex() + "\n" for value in values) * copies)
                figures.setdefault(name, []).append(measure(name, registry.url))
    header = (
        "Format",
        "µs a record",
        "At ten times",
        "Against JSON Lines",
        "Peak MiB",
        "At ten times",
    )
    base = figures["JSON Lines"][1][0]
    table = [
        (name, f"{one:.1f}", f"{ten:.1f}", f"{ten / base:.1f}×", f"{low:.0f}", f"{high:.0f}")
        for name, ((one, low), (ten, high)) in figures.items()
    ]
    publish("formats", header, table)


def topics() -> None:
    from benchmarks.servers import broker_in_folder
    from tests.registry import LocalRegistry

    def cpu_seconds(topic: str, *flags: str) -> float:
        command = [sys.executable, "-m", "streamxml", "run", "--topic", topic, "--model", "fast"]
        command += ["--bootstrap-servers", broker.address, "--metrics-addr", "off", "--exit-at-end"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([*command, *flags], check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

    with broker_in_folder() as (broker, _), LocalRegistry() as registry:
        values, seconds = topic_values(load(), registry), {}
        for _ in range(ROUNDS):
            for name in values:
                broker.send(topic := broker.topic(), values[name] * COPIES, client="confluent")
                flags = () if name == "JSON" else ("--schema-registry", registry.url)
                seconds.setdefault(name, []).append(cpu_seconds(topic, *flags))
    table = []
    for name, rounds in seconds.items():
        ratios = [mine / base for mine, base in zip(rounds, seconds["JSON"], strict=True)]
        spread = f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        table.append((name, f"{median(rounds):.1f}", spread))
    publish("topic formats", ("Format", "CPU seconds", "Against JSON"), table)


if __name__ == "__main__":
    from benchmarks.servers import run_parts

    run_parts(__doc__, [reading, topics])
