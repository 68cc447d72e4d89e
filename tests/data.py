"""The real data sets, which live outside the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("STREAMXML_TEST_DATA", ROOT.parent / "shared" / "data"))


def data_path(name):
    """Return a file or folder under the data directory, or skip the test."""
    path = DATA / name
    if not path.exists():
        pytest.skip(f"the data set {name} is absent: set STREAMXML_TEST_DATA to its parent folder")
    return path
