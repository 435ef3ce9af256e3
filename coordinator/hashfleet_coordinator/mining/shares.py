"""Validating shares and submitting them.

A share is hashed between `receive` and `judge`, so that an edge can do the hashing off the event loop.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.jobs import JobRegistry
from hashfleet_coordinator.mining.limits import BURST
from hashfleet_coordinator.mining.members import Agent, FleetDevice
from hashfleet_coordinator.mining.pool_terms import Answer, Submission, Verdict
from hashfleet_coordinator.mining.pools import Job, Pool
from hashfleet_coordinator.mining.proofs import ReportTarget
from hashfleet_coordinator.mining.records import EventKind, ShareRecord
from hashfleet_kernels.work import Proof
from hashfleet_proto.protocol import MAX_TEXT_LENGTH
from hashfleet_proto.v1.agent_pb2 import Share, ShareVerdict

# An agent's clock may run a little fast, and it rounds the seconds that it rolls.
_ROLLED_TIME_SLACK_S = 30
_MAX_SOLUTION_BYTES = 4096
MAX_HASH_BYTES = 64
# How many hashes to remember. At 400 shares a second (8,000 devices), they cover the time for which a
# replaced job is kept.
REMEMBERED_HASHES = 80_000
_FINGERPRINT_BYTES = 8
# The ids of an agent's committed shares matter only while their acknowledgement may be on its way.
_REMEMBERED_SHARE_IDS = 256


class RecentHashes:
    """The hashes of the latest shares, kept as 64-bit fingerprints.

    The fingerprints lie end to end in 256 buckets, chosen by their first byte. That takes 16 bytes for each,
    where a set of integers takes over 100 and rebuilds its table every few minutes.
    """

    def __init__(self, capacity: int = REMEMBERED_HASHES) -> None:
        # Both the fingerprints in a bucket and the queue of their bucket numbers have the oldest first.
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._bucket_numbers: deque[int] = deque(maxlen=capacity)

    def add(self, pow_hash: int) -> bool:
        """Remember a hash. Return False if it was there already."""
        # Python salts the hash of bytes, so an agent cannot make two fingerprints collide on purpose.
        fingerprint = hash(pow_hash.to_bytes(MAX_HASH_BYTES)).to_bytes(
            _FINGERPRINT_BYTES, "little", signed=True
        )
        bucket = self._buckets[fingerprint[0]]
        # A chance match across two neighbouring fingerprints is even rarer than a collision.
        if fingerprint in bucket:
            return False
        if len(self._bucket_numbers) == self._bucket_numbers.maxlen:
            del self._buckets[self._bucket_numbers[0]][:_FINGERPRINT_BYTES]
        self._bucket_numbers.append(fingerprint[0])
        bucket += fingerprint
        return True


@dataclass(frozen=True, slots=True)
class UnhashedShare:
    """A share that has passed the lease check and is waiting to be hashed."""

    device: FleetDevice
    job: Job
    proof: Proof
    report_target: ReportTarget | None
    # Set if the agent sent this as a pool share, which it resends until acknowledged.
    share_id: int | None


def _fault(device: FleetDevice, job: Job, share: Share, now: float) -> str:
    """Return what is wrong with a share, apart from its hash, or "" if nothing is."""
    work = job.terms.work
    sizes = (len(share.extranonce), len(share.nonce), len(share.time))
    if (
        sizes != (work.extranonce.size, work.nonce.size, work.time.size)
        or len(share.solution) > _MAX_SOLUTION_BYTES
    ):
        return "its fields do not fit its job"
    if not device.leases.covers(job.space_id, int.from_bytes(share.extranonce)):
        return "it is outside its sender's leases"
    rolled_s = int.from_bytes(share.time, "little") - int.from_bytes(work.time.read(work.header), "little")
    if not 0 <= rolled_s <= now - job.arrived_at + _ROLLED_TIME_SLACK_S:
        return "its time is not its job's"
    return ""


class ShareValidator:
    """Checks each share, credits its work, and sends pool shares on to their pool and to the history."""

    def __init__(
        self,
        jobs: JobRegistry,
        pools: Mapping[str, Pool],
        effects: Effects,
        on_bad_share: Callable[[Agent, str, float], None],
    ) -> None:
        self._jobs = jobs
        self._pools = pools
        self._effects = effects
        self._on_bad_share = on_bad_share
        # Rows that the history's queue had no room for, by agent and share id. They are offered again.
        self._unstored: OrderedDict[tuple[Agent, int | None], ShareRecord] = OrderedDict()
        self._seen = RecentHashes()
        # Only pool shares have ids. An agent resends at most BURST of them.
        self._seen_with_id = RecentHashes(BURST)

    def receive(self, agent: Agent, share: Share, now: float) -> UnhashedShare | None:
        """Give the share its verdict now if possible. Otherwise return it for hashing."""
        share_id = share.id if share.HasField("claim") else None
        if share_id is not None and self._is_resend(agent, share_id):
            return None
        device, job = agent.devices.get(share.address), self._jobs.find(share.job)
        if share.job.run != self._jobs.run:
            self._settle_unhashed(
                agent, share, Answer(Verdict.UNKNOWN, "its job is from an earlier run"), now
            )
        elif not device or not job:
            self._settle_unhashed(agent, share, Answer(Verdict.STALE, "its job is no longer known"), now)
        elif fault := _fault(device, job, share, now):
            self._settle_unhashed(agent, share, Answer(Verdict.INVALID, fault), now)
            self._on_bad_share(agent, fault, now)
        else:
            work = job.terms.work.with_time(share.time)
            proof = work.proof(int.from_bytes(share.extranonce), share.nonce, share.solution)
            return UnhashedShare(
                device, job, proof, device.targets.find(share.report_target_number), share_id
            )
        return None

    def judge(self, check: UnhashedShare, pow_hash: int | None, now: float) -> None:
        terms, report = check.job.terms, check.report_target
        earns_credit = bool(
            report and report.algorithm is terms.algorithm and (pow_hash or 0) <= report.target
        )
        is_pool_share = (pow_hash or 0) <= terms.target
        # A proof share with a forgotten report target earns no credit, but does not count against its agent.
        if pow_hash is None or not (
            is_pool_share or (check.share_id is None and (earns_credit or not report))
        ):
            self._refuse(check, pow_hash, Answer(Verdict.INVALID, "it does not meet its target"), now)
            return
        # After a long backlog, a share can be resent when its id is no longer in `agent.pool_shares`.
        if check.share_id is not None and not self._seen_with_id.add(pow_hash ^ check.share_id):
            self._acknowledge(check.device.agent, check.share_id)
            return
        if not self._seen.add(pow_hash):
            self._refuse(check, None, Answer(Verdict.DUPLICATE, "it has been sent before"), now)
            return
        if report and earns_credit:
            check.device.credit(terms.algorithm.name, terms.algorithm.work_at(report.target))
        pool = check.job.connection.pool
        pool.best_share_difficulty = max(
            pool.best_share_difficulty, terms.algorithm.work_at(max(pow_hash, 1))
        )
        if is_pool_share:
            self._submit(check, Submission(terms, check.proof, pow_hash), now)

    def _is_resend(self, agent: Agent, share_id: int) -> bool:
        if share_id in agent.pool_shares:
            if agent.pool_shares[share_id]:
                self._acknowledge(agent, share_id)
            elif row := self._unstored.get((agent, share_id)):
                self._store(agent, share_id, row)
            return True
        agent.pool_shares[share_id] = False
        while len(agent.pool_shares) > _REMEMBERED_SHARE_IDS:
            oldest = next(iter(agent.pool_shares))
            if not agent.pool_shares[oldest] and len(agent.pool_shares) <= BURST:
                break
            del agent.pool_shares[oldest]
            self._unstored.pop((agent, oldest), None)
        return False

    def _acknowledge(self, agent: Agent, share_id: int | None) -> None:
        if share_id is None:
            return
        if share_id in agent.pool_shares:
            agent.pool_shares[share_id] = True
        if agent.stream:
            agent.stream.acknowledgements.append(share_id)
            self._effects.streams.wake(agent)

    def _settle_unhashed(self, agent: Agent, share: Share, answer: Answer, now: float) -> None:
        if not share.HasField("claim"):
            return
        claim = share.claim
        record = ShareRecord(
            hash=claim.hash[:MAX_HASH_BYTES],
            time=now + self._effects.unix_offset,
            agent=agent.name,
            device=share.address[:MAX_TEXT_LENGTH],
            pool=claim.pool[:MAX_TEXT_LENGTH],
            algorithm=claim.algorithm[:MAX_TEXT_LENGTH],
            verdict=answer.verdict,
            reason=answer.reason,
        )
        # An earlier run may have counted a resent share, even if that run could not write its row.
        if not (share.is_resend and answer.verdict is Verdict.UNKNOWN):
            _count(self._pools.get(claim.pool), agent.devices.get(share.address), answer.verdict)
        self._store(agent, share.id, record)

    def _refuse(self, check: UnhashedShare, pow_hash: int | None, answer: Answer, now: float) -> None:
        """Count a bad share.

        Without `pow_hash` no row is written, since the share was never hashed or already has one.
        """
        if check.share_id is not None:
            _count(check.job.connection.pool, check.device, answer.verdict)
        if check.share_id is None or pow_hash is None:
            self._acknowledge(check.device.agent, check.share_id)
        else:
            self._record(check, self._row(check, pow_hash, answer, now))
        self._on_bad_share(check.device.agent, answer.reason, now)

    def _submit(self, check: UnhashedShare, submission: Submission, now: float) -> None:
        if check.job.is_void:
            _count(check.job.connection.pool, check.device, Verdict.STALE)
            stale = Answer(Verdict.STALE, "its job was superseded, or its pool connection lost")
            self._record(check, self._row(check, submission.hash, stale, now))
            return
        row = replace(
            self._row(check, submission.hash, Answer(Verdict.PENDING), now), is_block=submission.is_block
        )
        check.job.connection.active_at = now
        self._effects.connections.submit(
            check.job.connection, submission, partial(self._answered, check, row)
        )
        self._record(check, row)

    def _answered(self, check: UnhashedShare, row: ShareRecord, answer: Answer) -> None:
        pool = check.job.connection.pool
        _count(pool, check.device, answer.verdict)
        if answer.latency_s is not None:
            pool.last_submit_latency_s = answer.latency_s
            pool.submit_latency.add(answer.latency_s)
        answered = replace(row, verdict=answer.verdict, reason=answer.reason, latency_s=answer.latency_s)
        if (check.device.agent, check.share_id) in self._unstored:
            self._record(check, answered)
        else:
            self._effects.history.share(answered)
        if row.is_block and answer.verdict is not Verdict.STALE:
            pool.blocks_submitted += 1
            message = f"a block from {check.device.facts.name} was {answer.verdict}"
            found_at = row.time - self._effects.unix_offset
            self._effects.event(
                found_at, EventKind.BLOCK, message, agent=row.agent, device=row.device, pool=row.pool
            )

    def _row(self, check: UnhashedShare, pow_hash: int, answer: Answer, now: float) -> ShareRecord:
        terms = check.job.terms
        return ShareRecord(
            hash=terms.algorithm.to_bytes(pow_hash),
            time=now + self._effects.unix_offset,
            agent=check.device.agent.name,
            device=check.device.address,
            pool=check.job.connection.pool.name,
            algorithm=terms.algorithm.name,
            verdict=answer.verdict,
            reason=answer.reason,
            pool_job_id=terms.pool_job_id,
            target=terms.algorithm.to_bytes(terms.target),
            difficulty=terms.algorithm.work_at(terms.target),
        )

    def _record(self, check: UnhashedShare, row: ShareRecord) -> None:
        self._store(check.device.agent, check.share_id, row)

    def _store(self, agent: Agent, share_id: int | None, row: ShareRecord) -> None:
        """Hand a row to the history, and acknowledge its share once the row is committed."""
        self._unstored.pop((agent, share_id), None)
        is_queued = self._effects.history.share(row, partial(self._committed, agent, share_id))
        if not is_queued and share_id in agent.pool_shares:
            self._unstored[agent, share_id] = row

    def _committed(self, agent: Agent, share_id: int | None) -> None:
        self._acknowledge(agent, share_id)
        # A commit has made room in the history's queue, so the row that has waited longest is offered again.
        if self._unstored:
            key, row = next(iter(self._unstored.items()))
            self._store(*key, row)


def _count(pool: Pool | None, device: FleetDevice | None, verdict: Verdict) -> None:
    for holder in (pool, device):
        if holder:
            holder.shares[verdict] += 1
    # The stream is not woken for this. A verdict goes with its next message, or after its next statuses.
    if device and device.agent.stream:
        device.agent.stream.verdicts.append(ShareVerdict(address=device.address, verdict=verdict))
