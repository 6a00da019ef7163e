"""What a test does when something it needs is absent."""

import os
from typing import NoReturn

import pytest

from tests.rig.processes import find_tool


def absent(reason: str) -> NoReturn:
    """Skip, except in CI, where everything must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(tool: str) -> str:
    """The program's path."""
    return find_tool(tool) or absent(f"{tool} is not installed")
