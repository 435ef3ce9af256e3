"""Fetching an agent's recent log from its host. Coordinators store none of it."""

import asyncio
from collections.abc import Sequence

from hashfleet_coordinator.benchmarks.routing import Router, TaskFailed
from hashfleet_coordinator.errors import CoordinatorError, NotFound, did_you_mean
from hashfleet_proto.protocol import MAX_LOG_LINES, MAX_TEXT_LENGTH
from hashfleet_proto.v1.fleet_pb2 import AgentView
from hashfleet_proto.v1.tasks_pb2 import AgentLog, LogLine, Task

_TIMEOUT_S = 8
_MAX_LEVEL_LENGTH = 10
# The start of the year 3000. Python cannot show every time that a Timestamp can hold.
_LATEST_TIME_S = 32_503_680_000


async def read_agent_log(router: Router, agents: Sequence[AgentView], name: str) -> AgentLog:
    """Return an agent's log, whichever coordinator it is connected to. Raises CoordinatorError."""
    view = next((view for view in agents if view.name == name), None)
    if view is None:
        hint = did_you_mean(name[:MAX_TEXT_LENGTH], [view.name for view in agents])
        raise NotFound(f'there is no agent named "{name}"; {hint}`coordinatorctl agents` lists them')
    if not view.connected:
        raise CoordinatorError(
            f"agent {name} is not connected, and its log is only on that host;"
            f" `coordinatorctl events --agent {name}` shows what the fleet last heard"
        )
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            update = await router.ask_agent(view, Task(read_log=True))
    except TimeoutError:
        raise CoordinatorError(f"agent {name} did not send its log within {_TIMEOUT_S} s") from None
    except TaskFailed as error:
        raise CoordinatorError(f"cannot read the log of {name}: {error}") from None
    return AgentLog(lines=map(_within_limits, update.log.lines[-MAX_LOG_LINES:]))


def _within_limits(line: LogLine) -> LogLine:
    checked = LogLine(level=line.level[:_MAX_LEVEL_LENGTH], message=line.message[:MAX_TEXT_LENGTH])
    checked.time.seconds = min(max(line.time.seconds, 0), _LATEST_TIME_S)
    return checked
