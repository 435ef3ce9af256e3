"""Problems with worker names, and with the logins that single rigs have at a pool."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hashfleet_coordinator.errors import listed
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.logins import NO_LABEL, PLACEHOLDER_ADVICE
from hashfleet_coordinator.mining.members import FleetDevice
from hashfleet_coordinator.mining.pools import Pool, PoolLogin
from hashfleet_coordinator.queries.kinds import NO_JOB, ProblemKind
from hashfleet_coordinator.queries.problems import Problem, Severity, merged
from hashfleet_coordinator.queries.snapshot import FleetSnapshot

NOT_A_PLACEHOLDER = ProblemKind("not-a-placeholder", Severity.WARNING, PLACEHOLDER_ADVICE)
LABEL_MISSING = ProblemKind(
    "label-missing",
    Severity.WARNING,
    "Start each such agent with --label NAME=VALUE, or change the pool's user.",
)
WORKER_NAME_COLLISION = ProblemKind(
    "worker-name-collision",
    Severity.WARNING,
    "Give one of the rigs another --name or label. All are still paid.",
)
LOGIN_FAILED = ProblemKind(
    "login-failed",
    Severity.WARNING,
    "Check the rig's name and labels against the pool's rules for logins. The login is tried again unasked.",
)
CONNECTION_LIMIT = ProblemKind(
    "connection-limit",
    Severity.WARNING,
    "Raise max_connections, ask the pool to admit more connections from your address, or group rigs with"
    " {labels.NAME}.",
)


def login_problems(fleet: Fleet) -> Iterator[Problem]:
    """Yield the problems of this coordinator's own logins."""
    for pool in fleet.pools.values():
        if warning := pool.template.warning():
            yield NOT_A_PLACEHOLDER.problem(f"pool {pool.name}: {warning}", pool=pool.name)
        if pool.template.is_per_agent:
            yield from _missing_labels(fleet, pool)
            # A pool with no live connection is down for every rig, which is a problem of its own.
            if pool.live_connections:
                yield from _without_own_connection(pool)


def worker_name_collisions(fleet: Fleet, snapshot: FleetSnapshot) -> Iterator[Problem]:
    """Yield a problem for each worker name that different rig names turn into, on any coordinator."""
    for pool in fleet.pools.values():
        if not pool.template.is_per_agent:
            continue
        dropped = str.maketrans("", "", pool.spec.dropped_from_names)
        agents_by_name: defaultdict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
        for agent in (each for each in snapshot.agents if each.connected):
            if not (login := pool.template.fill(agent.name, agent.labels)).error:
                agents_by_name[login.user.translate(dropped)].setdefault(login.raw_values, agent.name)
        for user, agents in agents_by_name.items():
            if len(agents) > 1:
                message = f"pool {pool.name} may show {listed(sorted(agents.values()))} as one worker, {user}"
                yield WORKER_NAME_COLLISION.problem(message, subject=f"{pool.name}/{user}", pool=pool.name)


def without_repeated_no_job(problems: Sequence[Problem]) -> list[Problem]:
    """List rigs that idle for lack of a login once, not also as `no-job`.

    The login's problem is the one that stays, since it has the better advice. It becomes critical, because
    mining has stopped.
    """
    logins = [each for each in problems if each.kind in (LOGIN_FAILED.name, CONNECTION_LIMIT.name)]
    explained = {name for problem in logins for name in problem.devices}
    # A `no-job` that names a pool reports that pool's failure, which is a separate cause.
    repeats = [
        each
        for each in problems
        if each.kind == NO_JOB.name and not each.pool and explained.issuperset(each.devices)
    ]
    if not repeats:
        return list(problems)
    idle, dropped = {name for each in repeats for name in each.devices}, {each.id for each in repeats}
    raised = [replace(each, severity=Severity.CRITICAL) for each in logins if idle.intersection(each.devices)]
    # Where two problems have one id, `merged` keeps the critical one.
    return merged([*raised, *(each for each in problems if each.id not in dropped)])


def _missing_labels(fleet: Fleet, pool: Pool) -> Iterator[Problem]:
    agents_by_fault: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for agent in fleet.agents.values():
        login = pool.login_of(agent)
        if not (agent.stream and (login.error or login.missing_labels)):
            continue
        if any(pool.name in device.pool_names for device in agent.devices.values()):
            for label in login.missing_labels:
                fault = f"the label {label} is missing, so the worker name has {NO_LABEL} in its place"
                agents_by_fault[label, fault].append(agent.name)
            if login.error:
                agents_by_fault["wallet", f"{login.error}, so the pool is not mined"].append(agent.name)
    for (subject, fault), agents in agents_by_fault.items():
        yield LABEL_MISSING.problem(
            f"{listed(sorted(agents))}, at pool {pool.name}: {fault}",
            subject=f"{pool.name}/{subject}",
            agent=agents[0] if len(agents) == 1 else "",
            pool=pool.name,
        )


def _without_own_connection(pool: Pool) -> Iterator[Problem]:
    failed: dict[FleetDevice, PoolLogin] = {}
    without_room: dict[FleetDevice, PoolLogin] = {}
    for login in pool.logins.values():
        # A login that waits its turn, or is just reconnecting, is no problem.
        if login.is_live or (login.awaited_until is not None and login.may_share):
            continue
        if not login.connections or (login.cause and login.may_share):
            without_room |= dict.fromkeys(login.devices, login)
        elif login.cause and (login.awaited_until is None or login.is_refused):
            failed |= dict.fromkeys(login.devices, login)
    if failed:
        reason = next(iter(failed.values())).reason
        yield _problem_of(LOGIN_FAILED, pool, failed, f"no job from pool {pool.name}: {reason}")
    if without_room:
        is_sharing = all(device.connection and device.connection.pool is pool for device in without_room)
        outcome = (
            "their shares count under another rig's worker name, for the same wallet"
            if is_sharing
            else "rigs whose wallet has no connection cannot mine there"
        )
        note = f"pool {pool.name} admits no more connections than {len(pool.live_connections)}, so {outcome}"
        yield _problem_of(CONNECTION_LIMIT, pool, without_room, note)


def _problem_of(
    kind: ProblemKind, pool: Pool, devices: Mapping[FleetDevice, PoolLogin], note: str
) -> Problem:
    agents = list(dict.fromkeys(device.agent.name for device in devices))
    return Problem(
        kind.name,
        kind.severity,
        f"{listed(sorted(agents))}: {note}",
        kind.advice,
        subject=pool.name,
        agent=agents[0] if len(agents) == 1 else "",
        pool=pool.name,
        devices=tuple(device.facts.name for device in devices),
        device_note=note,
    )
