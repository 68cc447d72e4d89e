"""The decorators that turn plain functions into machine code.

Compiled code runs without numba's runtime, so passing arrays around costs no reference counting.
In return it cannot allocate or copy a slice: callers pass scratch space in.

Indices are not checked, unless the environment has NUMBA_BOUNDSCHECK=1. Then one that is out of
range raises IndexError, in vector loads and stores too.
"""

import functools
import gc
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import config, event
from numba.extending import register_jitable

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_ROOT = Path(__file__).resolve().parents[2]
_IMPORT = re.compile(
    r"^import (streamxml[\w.]*)|^from (streamxml[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE
)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    # numba notices a change to the kernel's own file only. The cache goes by qualified name, so a
    # digest there keeps it from serving old copies of the routines that other files contribute.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:
        _warn_uncached()
    entries: dict[tuple[type, ...], Callable[..., Any]] = {}

    @functools.wraps(compiled, updated=())
    def call(*arguments: Any) -> Any:
        classes = tuple(map(type, arguments))
        if (entry := entries.get(classes)) is None:
            entry = entries[classes] = _entry(compiled, arguments)
        return entry(*arguments)

    return cast(Function, call)


def _entry(compiled: Any, arguments: tuple[Any, ...]) -> Any:
    """Return the machine code for arguments whose classes tell their types, such as `Typed` ones.

    For any others, return numba's dispatcher, which examines them at each call.
    """
    if all(type(value) in (int, bool) or hasattr(value, "numba_type") for value in arguments):
        return compiled.compile(tuple(map(numba.typeof, arguments)))
    return compiled


def routine(function: Function) -> Function:
    """Compile a function that only kernels call. It is inlined into them."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def view(function: Function) -> Function:
    """Compile a routine that returns part of an array. Its body is pasted into the caller."""
    return cast(Function, numba.njit(inline="always")(function))


@functools.cache
def _source(module: str) -> str:
    """Return the code of a module or a package, or nothing if the name is neither."""
    base = _ROOT.joinpath(*module.split("."))
    paths = (base.with_suffix(".py"), base / "__init__.py")
    return "".join(path.read_text(encoding="utf-8") for path in paths if path.is_file())


@functools.cache
def _imports(module: str) -> set[str]:
    """Return the streamxml modules that a module imports when it is loaded."""
    named = set()
    for plain, package, members in _IMPORT.findall(_source(module)):
        named |= {plain or package, *(f"{package}.{x}" for x in re.findall(r"\w+", members))}
    return set(filter(_source, named))


def dependencies(module: str) -> set[str]:
    """Return a module and all that it imports, however deep: any can supply a constant."""
    found, pending = {module}, [module]
    while pending:
        new = _imports(pending.pop()) - found
        found |= new
        pending += new
    return found


@functools.cache
def _digest(module: str) -> str:
    """Return a hash of what shapes a module's machine code, and numba's cache does not notice."""
    sources = "".join(map(_source, sorted(dependencies(module))))
    mode = f"bounds checks {bool(config.BOUNDSCHECK)}, optimisation {config.OPT!r}"
    return hashlib.sha256((sources + mode).encode()).hexdigest()[:8]


@functools.cache
def _warn_uncached() -> None:
    log.warning("No folder can hold compiled kernels. Set NUMBA_CACHE_DIR to start faster.")


class _Compilation(event.Listener):
    """Says, once, why the first run is slow, and spares the compiler Python's cycle collector."""

    on_first_use: Callable[[], None] | None = None
    announced = False
    depth = 0
    was_collecting = False

    def on_start(self, compilation: Any) -> None:
        if self.depth or compilation.data["dispatcher"].py_func.__module__.startswith("streamxml."):
            self.depth += 1
        if self.depth == 1:
            self.was_collecting = gc.isenabled()
            gc.disable()
            if not self.announced:
                self.announced = True
                log.info("Compiling kernels for this machine. They are cached for later runs.")
                if self.on_first_use:
                    self.on_first_use()

    def on_end(self, compilation: Any) -> None:
        if self.depth == 1 and self.was_collecting:
            gc.enable()
        self.depth = max(self.depth - 1, 0)


compiler = _Compilation()
event.register("numba:compile", compiler)
