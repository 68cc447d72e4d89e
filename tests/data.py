"""The real data sets, which live outside the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("STREAMXML_TEST_DATA", ROOT.parent / "shared" / "data"))


def skip_outside_ci(reason):
    """Skip a test that lacks something. In CI, which should lack nothing, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def data_path(name):
    """Return a file or folder under the data directory."""
    path = DATA / name
    if not path.exists():
        skip_outside_ci(f"the data set {name} is absent: set STREAMXML_TEST_DATA to its parent")
    return path
