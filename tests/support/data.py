"""Test data that is not part of the repository."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("AGENTS_TEST_DATA", Path(__file__).parents[3] / "shared"))
needs_shared = pytest.mark.skipif(
    not (SHARED / "recordings").is_dir(), reason="The shared test data is absent. Point AGENTS_TEST_DATA at it."
)
