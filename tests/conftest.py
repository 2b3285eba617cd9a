import os
import signal
from pathlib import Path

import pytest

# Tests share the cores, and threads that spin while they wait would slow each other tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data; skips the test without it."""
    folder = os.environ.get("ISOPLETH_TEST_DATA")
    if not folder:
        pytest.skip("set ISOPLETH_TEST_DATA to the folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The results of the tiny workflow."""
    from studies import build

    from isopleth.config.load import load_config

    config = load_config(
        Path(__file__).with_name("tiny.yaml"), {"results_dir": tmp_path_factory.mktemp("tiny")}
    )
    build(config, through="predict")
    return config.layout


def pytest_collection_modifyitems(items):
    """Start the files that take longest first, so that parallel workers end together."""
    order = {"slurm": 0, "workflow": 1, "training": 2}
    items.sort(key=lambda item: order.get(item.path.parent.name, len(order)))
