import pytest

from tests.support.cpu_device import load_opencl_drivers


@pytest.fixture(scope="session", autouse=True)
def _opencl_drivers():
    load_opencl_drivers()
