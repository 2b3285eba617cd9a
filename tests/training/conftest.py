import processes
import pytest


@pytest.fixture(autouse=True)
def no_process_outlives_its_test():
    yield
    while processes.STARTED:
        processes.STARTED.pop().kill()
