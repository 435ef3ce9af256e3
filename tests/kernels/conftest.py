import pytest

from tests.support.cpu_device import load_opencl_drivers
from tests.support.fast import IS_FAST, kernels_digest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not (IS_FAST and item.get_closest_marker("costly_kernel_check")):
        return (yield)
    key = f"passed-with-kernels/{item.name}"
    if item.config.cache.get(key, None) == kernels_digest():
        pytest.skip("it has passed with these kernels")
    # A failure is raised here, so only a pass is noted.
    result = yield
    item.config.cache.set(key, kernels_digest())
    return result


@pytest.fixture(scope="session", autouse=True)
def _opencl_drivers():
    load_opencl_drivers()
