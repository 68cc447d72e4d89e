#!/usr/bin/env python3
"""Set streamxml up in .venv, if that is not done yet, and run it.

python3 dev.py demo [ARGUMENT ...]     run `streamxml demo`
python3 dev.py test [ARGUMENT ...]     run the quick tests, or with --slow all of them
python3 dev.py install [EXTRA ...]     only install, with these extras
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 11)
ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
INSTALLED = VENV / "installed.txt"
WORKERS = "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", "--no-loadscope-reorder"


def install(extras):
    """Install the checkout and `extras`, unless that was done since pyproject.toml changed."""
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    have = set(INSTALLED.read_text().split()) if INSTALLED.exists() else set()
    if have >= {version, *extras}:
        return
    target = f".[{','.join(extras)}]" if extras else "."
    print(f"Installing {target} into {VENV}. This is done once.", file=sys.stderr)
    if not (VENV / "bin" / "pip").exists():
        run(sys.executable, "-m", "venv", VENV)
    quietly = "--quiet", "--disable-pip-version-check"
    run(PYTHON, "-m", "pip", "install", *quietly, "--editable", target)
    INSTALLED.write_text("\n".join({version, *extras, *(have if version in have else ())}))


def run(*command):
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(f"This failed: {' '.join(map(str, command))}")


def main(action="", *arguments):
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"streamxml needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if action == "install":
        install(arguments)
    elif action == "demo":
        install([])
        os.execv(PYTHON, [PYTHON, "-m", "streamxml", "demo", *arguments])
    elif action == "test":
        install(["test"])
        os.chdir(ROOT)
        os.execv(PYTHON, [PYTHON, "-m", "pytest", *WORKERS, *arguments])
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
