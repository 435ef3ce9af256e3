"""The agent's latest log lines, which `coordinatorctl agents logs` fetches."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from hashfleet_agent.link.outbox import clipped
from hashfleet_proto.protocol import MAX_LOG_LINES
from hashfleet_proto.v1.tasks_pb2 import AgentLog, LogLine


class RecentLog(logging.Handler):
    """Keeps the last lines in memory."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[LogLine] = deque(maxlen=MAX_LOG_LINES)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record only the agent's own lines. Under `up`, the coordinator's may hold a sign-in link."""
        logger = logging.getLogger(__package__)
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = record.getMessage() + (f": {record.exc_info[1]!r}" if record.exc_info else "")
        except (TypeError, ValueError):
            self.handleError(record)
            return
        # Replace surrogates, which protobuf refuses. Python uses them for file names that are not UTF-8.
        line = LogLine(
            level=record.levelname.lower(), message=clipped(text).encode(errors="replace").decode()
        )
        line.time.FromMilliseconds(int(record.created * 1000))
        self._lines.append(line)

    def read(self) -> AgentLog:
        # Copy the deque first. Copying is atomic, and a card's thread may log at any moment.
        return AgentLog(lines=self._lines.copy())
