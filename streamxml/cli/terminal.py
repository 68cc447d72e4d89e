"""What commands show on a terminal: progress, and users' text made harmless."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def printable(text: str) -> str:
    """Spell out control characters, so that text from a stream cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@contextmanager
def file_progress(verb: str, path: str) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, if that is a terminal. Yields the setter of bytes read."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    size = Path(path).stat().st_size if Path(path).is_file() else None
    hidden = not sys.stderr.isatty()
    with Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, disable=hidden
    ) as bar:
        task = bar.add_task(escape(f"{verb} {printable(Path(path).name)}"), total=size)
        yield lambda position: bar.update(task, completed=position)
