"""The cache's digest, the bounds-checked mode, and what every kernel owes its reader."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import streamxml
from streamxml.kernels import jit

PACKAGE = Path(streamxml.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text(encoding="utf-8"))
    )
    for path in PACKAGE.rglob("*.py")
}


def functions(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def kernels(tree):
    """Return the functions that are decorated with `kernel`, or passed to it."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    passed = {ast.unparse(call.args[0]) for call in calls if ast.unparse(call.func) == "kernel"}
    return [
        function
        for function in functions(tree)
        if function.name in passed or "kernel" in map(ast.unparse, function.decorator_list)
    ]


def run(code, folder, **variables):
    """Run code in a new process, with numba's default settings, and return what it prints."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    environment |= {"PYTHONDONTWRITEBYTECODE": "1", **variables}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


def test_every_kernel_has_a_docstring():
    found = [(module, kernel) for module, tree in TREES.items() for kernel in kernels(tree)]
    assert len(found) > 30
    assert [f"{module}.{k.name}" for module, k in found if not ast.get_docstring(k)] == []


def test_the_digest_covers_all_that_a_kernels_module_imports_when_it_loads():
    graph = grimp.build_graph("streamxml", exclude_type_checking_imports=True, cache_dir=None)
    for module, tree in TREES.items():
        deferred = {line for f in functions(tree) for line in range(f.lineno, f.end_lineno + 1)}
        for imported in graph.find_modules_directly_imported_by(module):
            details = graph.get_import_details(importer=module, imported=imported)
            if all(detail["line_number"] in deferred for detail in details):
                graph.remove_import(importer=module, imported=imported)
    for module in filter(lambda module: kernels(TREES[module]), TREES):
        assert graph.find_upstream_modules(module) <= jit.dependencies(module), module


@pytest.mark.slow
def test_an_edit_to_a_module_of_constants_reaches_a_cached_kernel(tmp_path):
    package = tmp_path / "streamxml"
    (package / "kernels").mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copy(jit.__file__, package / "kernels")
    (package / "between.py").write_text("from streamxml.constants import (\n    ANSWER,\n)\n")
    program = """
from streamxml import between
from streamxml.kernels.jit import kernel

@kernel
def answer():
    return between.ANSWER

print(answer(), len(answer.__wrapped__.stats.cache_hits))
"""
    (package / "answer.py").write_text(program)
    outputs = []
    for value in (1, 1, 2):
        (package / "constants.py").write_text(f"ANSWER = {value}\n")
        outputs.append(run("import streamxml.answer", tmp_path))
    assert outputs == [["1", "0"], ["1", "1"], ["2", "0"]]


OVERRUNS = """
import numpy as np

from streamxml.kernels.jit import kernel, routine, view
from streamxml.kernels.simd import add_four, load, prefetch, store, total

RECORD = np.dtype([("four", np.float32, 4)])

@routine
def read(row, at):
    return row[at]

@view
def front(row):
    return row[:40]

@kernel
def touch(way, row, records, at):
    one = np.float32(1)
    prefetch(row, 1000)
    if way == 0:
        row[at] = 1
    elif way == 1:
        return read(front(row), np.uint32(at))
    elif way == 2:
        return total(load(row, at))
    elif way == 3:
        store(row, at, 1)
    elif way == 4:
        add_four(records, at, (one, one, one, one), (one, one, one, one))
    else:
        return records[0].four[at]
    return one

# Both are the front of something larger, so an overrun that is not caught does no harm.
row, records = np.zeros(200, np.float32)[:64], np.zeros(9, RECORD)[:2]
for way, last in enumerate([63, 39, 32, 32, 1, 3]):
    touch(way, row, records, last)
    try:
        touch(way, row, records, last + 1)
        print("missed")
    except IndexError:
        print("caught")
"""


@pytest.mark.slow
def test_bounds_checks_catch_each_kind_of_overrun_and_have_a_cache_of_their_own(tmp_path):
    (tmp_path / "overruns.py").write_text(OVERRUNS)
    path = str(PACKAGE.parent)
    assert run("import overruns", tmp_path, PYTHONPATH=path) == ["missed"] * 6
    assert (
        run("import overruns", tmp_path, PYTHONPATH=path, NUMBA_BOUNDSCHECK="1") == ["caught"] * 6
    )
