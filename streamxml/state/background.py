"""Write a snapshot from a forked process, whose copy-on-write memory stays as it was."""

import gc
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from streamxml.errors import StateError

FIRST_INHERITED_FD = 3
NICENESS = 5


def fork(job: Callable[[], None]) -> Callable[[], None]:
    """Start `job` in a child. Return a function that waits for it, and raises if it failed."""
    try:
        reader, writer = os.pipe()
    except OSError as error:
        raise StateError(f"cannot start the snapshot writer: {error.strerror}") from error
    try:
        with warnings.catch_warnings():
            # The child only writes a file. It takes no lock that another thread could be holding.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
    except OSError as error:
        os.close(reader)
        os.close(writer)
        raise StateError(f"cannot start the snapshot writer: {error.strerror}") from error
    if child == 0:
        _run_child(job, writer)
    os.close(writer)

    def wait() -> None:
        with os.fdopen(reader, "rb") as pipe:
            reason = pipe.read().decode(errors="replace")
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise StateError(reason or f"the snapshot writer was killed by signal {-code}")

    return wait


def _run_child(job: Callable[[], None], report: int) -> None:
    code = 1
    try:
        gc.disable()
        # Outliving a killed parent, it must not keep the state's lock or the sockets.
        for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()} - {report}:
            if descriptor >= FIRST_INHERITED_FD:
                with suppress(OSError):  # One was the listing's own.
                    os.close(descriptor)
        os.nice(NICENESS)
        job()
        code = 0
    except Exception as error:
        os.write(report, str(error).encode(errors="replace"))
    finally:
        os._exit(code)
