"""`fastest_form`, on a stand-in card whose speeds the test sets."""

from types import SimpleNamespace

import pytest

from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.quantus import QUANTUS, choice
from hashfleet_kernels.quantus.forms import Form, TensorCores
from hashfleet_kernels.search.plan import load_plan
from tests.support.cpu_device import cpu_info

SCALAR, TENSOR = Form(128), Form(128, tensor_cores=TensorCores.WARP)
# A form that does less than its job is the quickest of all.
WRONG = 0


class TimedSearcher:
    def __init__(self, algorithm, device, form):
        if form not in device.seconds:
            raise DeviceError("the compiler refused it")
        self.is_wrong = device.seconds[form] == WRONG
        self._result = SimpleNamespace(device_s=device.seconds[form])

    def submit(self, work, first, count, target):
        return SimpleNamespace(wait=lambda: self._result)

    def close(self):
        pass


def stand_in_self_test(algorithm, plan, searcher):
    if searcher.is_wrong:
        raise DeviceError("the self-test failed")


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    monkeypatch.setattr(choice, "QuantusSearcher", TimedSearcher)
    monkeypatch.setattr(choice, "self_test", stand_in_self_test)


def winner(seconds):
    device = SimpleNamespace(info=cpu_info(), seconds=seconds)
    return choice.fastest_form(QUANTUS, load_plan(QUANTUS), device, [SCALAR, TENSOR])


def test_a_form_that_cannot_run_loses_with_a_reason(caplog):
    assert winner({SCALAR: 2}) == SCALAR
    assert "cannot run quantus-warp: the compiler refused it" in caplog.text
    assert winner({SCALAR: 2, TENSOR: 1}) == TENSOR


def test_a_form_that_hashes_wrongly_loses_however_fast_it_is():
    assert winner({SCALAR: 2, TENSOR: WRONG}) == SCALAR
