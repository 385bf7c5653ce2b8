"""Finds the `muster` program."""

import os
from pathlib import Path


def path() -> str:
    """The file that the environment variable MUSTER names, or else the one in this package."""
    return os.environ.get("MUSTER") or str(Path(__file__).parent / "_native" / "muster")
