"""Write measured tables into the docs, where each figure stands once."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def _slot(name: str) -> re.Pattern[str]:
    return re.compile(rf"(<!-- table {re.escape(name)} -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def published(name: str) -> dict[str, list[str]]:
    """Return the rows of a table in the docs, each under its first cell."""
    slots = (_slot(name).search(page.read_text()) for page in DOCS.glob("*.md"))
    lines = next(filter(None, slots))[2].splitlines()[2:]
    return {first: rest for first, *rest in (line.strip("| ").split(" | ") for line in lines)}


def publish(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, and put it between `<!-- table NAME -->` and `<!-- end -->` in the docs."""
    lines = [header, ["---"] * len(header), *rows]
    table = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    print(f"\n{name}\n{table}", flush=True)
    for page in DOCS.glob("*.md"):
        text, found = _slot(name).subn(lambda match: match[1] + table + match[3], page.read_text())
        if found:
            page.write_text(text)
