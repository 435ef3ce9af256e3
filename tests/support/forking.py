"""A pytest plugin that collects the tests once, and then runs them in `--forks` copies of its process.

`scripts/check --fast` uses it in place of pytest-xdist, whose workers each import and collect everything
again. As in pytest-xdist, a worker prints nothing and sends its reports to the first process.
"""

import multiprocessing
import os
import warnings
from itertools import chain, groupby, pairwise
from multiprocessing.connection import wait

import psutil
import pytest


def pytest_addoption(parser):
    parser.addoption("--forks", type=int, default=0, help="the number of processes that run tests")


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    config = session.config
    if config.option.forks < 2 or config.option.collectonly or config.option.usepdb or session.testsfailed:
        return None
    if psutil.Process().num_threads() > 1:
        raise pytest.UsageError("importing the tests started a thread, which a fork would lose")
    # A worker takes a whole file at a time, so that a file's fixtures are set up only once.
    files = [list(items) for _, items in groupby(session.items, lambda item: item.path)]
    files_taken = multiprocessing.get_context("fork").Value("i")
    # Create the temporary folder now, or each worker would create its own and delete the others'.
    config._tmp_path_factory.getbasetemp()
    workers = {}
    for _ in range(min(config.option.forks, len(files))):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        if not (pid := os.fork()):
            for each in (receiver, *workers):
                each.close()
            _Worker(config, sender).run(_take_tests(files, files_taken))
            return True
        sender.close()
        workers[receiver] = pid
    try:
        _report(session, workers)
    finally:
        # After `-x` or Ctrl-C some workers still run. A closed pipe makes a worker end after its test.
        for receiver in workers:
            receiver.close()
        for pid in workers.values():
            os.waitpid(pid, 0)
    return True


def _take_tests(files, files_taken):
    while True:
        with files_taken.get_lock():
            number = files_taken.value
            files_taken.value += 1
        if number >= len(files):
            return
        yield from files[number]


class _Worker:
    """Runs tests, and sends the reports and warnings of each test when it ends."""

    def __init__(self, config, sender):
        self._config, self._sender = config, sender
        self._reports, self._warnings = [], []

    def run(self, items):
        # The files that capture output are still shared with the other processes.
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        capture.stop_global_capturing()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        capture.start_global_capturing()
        capture.suspend_global_capture()
        self._config.pluginmanager.register(self)
        for item, following in pairwise(chain(items, [None])):
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            try:
                self._sender.send((item.nodeid, self._reports, self._warnings))
            except BrokenPipeError:
                return
            self._reports, self._warnings = [], []

    def pytest_runtest_logreport(self, report):
        self._reports.append(
            self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        )

    def pytest_warning_recorded(self, warning_message, when):
        if when == "runtest":
            each = warning_message
            self._warnings.append((str(each.message), each.category, each.filename, each.lineno))


def _messages(workers, signals):
    """Yield what the workers send, until they have all ended. Any signal that ended one goes in `signals`."""
    while workers:
        for receiver in wait(list(workers)):
            try:
                yield receiver.recv()
            except EOFError:
                _, status = os.waitpid(workers.pop(receiver), 0)
                if os.WIFSIGNALED(status):
                    signals.append(os.WTERMSIG(status))


def _report(session, workers):
    """Pass the workers' results to this process's plugins. Fail unless every test has a result."""
    config, hook = session.config, session.config.hook
    unfinished = {item.nodeid: item for item in session.items}
    signals = []
    for nodeid, reports, caught in _messages(workers, signals):
        location = unfinished.pop(nodeid).location
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        for data in reports:
            hook.pytest_runtest_logreport(
                report=hook.pytest_report_from_serializable(config=config, data=data)
            )
        for fields in caught:
            arguments = {"when": "runtest", "nodeid": nodeid, "location": None}
            hook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": warnings.WarningMessage(*fields), **arguments}
            )
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
    if unfinished:
        culprit = next(iter(unfinished))
        session.shouldfail = f"a worker crashed in {culprit}; {len(unfinished)} tests have no result"
    elif signals:
        session.shouldfail = f"a worker crashed after its last test, with signal {signals[0]}"
    if session.shouldfail:
        raise session.Failed(session.shouldfail)
