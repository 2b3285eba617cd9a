import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data; skips the test without it."""
    folder = os.environ.get("ISOPLETH_TEST_DATA")
    if not folder:
        pytest.skip("set ISOPLETH_TEST_DATA to the folder of real data")
    return Path(folder).resolve()
