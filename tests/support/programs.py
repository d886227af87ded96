"""Outside programs that tests need. There are no stand-ins for them."""

import os
import shutil

import pytest


def missing(why):
    """Skip loudly, or fail in CI, where nothing may be skipped."""
    if os.environ.get("CI"):
        pytest.fail(why, pytrace=False)
    pytest.skip(f"NOT TESTED: {why}")


def require(program):
    return shutil.which(program) or missing(f"{program} is not on PATH")
