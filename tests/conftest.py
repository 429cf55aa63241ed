import os
from pathlib import Path

import pytest

from segcore.core import label_maps


@pytest.fixture(scope="session")
def test_data():
    """Return the public data directory in SEGCORE_TEST_DATA, or skip the test if it is unset."""
    directory = os.environ.get("SEGCORE_TEST_DATA")
    if not directory:
        pytest.skip("SEGCORE_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(params=[2048, 7], ids=["one window", "many windows"])
def window_size(request, monkeypatch):
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", request.param)
