"""Real programs that tests need. A missing one skips a test on a developer's machine, and fails it in CI."""

import os
import shutil

import pytest


def missing(what):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{what} is missing, and CI skips nothing")
    pytest.skip(f"{what} is missing")


def require(*names):
    """The path of the first of these programs that is on PATH."""
    return next(filter(None, map(shutil.which, names)), None) or missing(names[0])
