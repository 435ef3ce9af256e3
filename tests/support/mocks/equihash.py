"""ZIP 301 as four real pools speak it, and Aion's pools."""

from dataclasses import dataclass

from hashfleet_kernels.equihash import length_prefix
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.work import Proof
from tests.support.mocks.base import HangUp, on_loop
from tests.support.mocks.stratum import StratumMock


@dataclass(frozen=True)
class Habits:
    nonce1_bytes: int
    names_parameters: bool
    errors: dict
    # The result and error for mining.extranonce.subscribe, or None for no reply.
    extranonce_reply: tuple | None


_WORDS = {
    "stale": "job not found",
    "duplicate": "duplicate share",
    "low": "low difficulty",
    "invalid": "invalid",
}
_CODES = {"stale": 21, "duplicate": 22, "low": 23, "invalid": 20}
_ARRAYS = {outcome: [code, _WORDS[outcome]] for outcome, code in _CODES.items()}
_OBJECTS = {
    outcome: {"code": code, "message": _WORDS[outcome], "data": None} for outcome, code in _CODES.items()
}
_YIIMP = _ARRAYS | {"stale": [21, "Invalid job id", None], "low": [26, "Low difficulty share", None]}
FLAVOURS = {
    "s-nomp": Habits(4, True, _ARRAYS, (False, [20, "Not supported.", None])),
    "miningcore": Habits(3, False, _OBJECTS, None),
    "yiimp": Habits(4, True, _YIIMP, (True, None)),
    "nicehash": Habits(17, True, _ARRAYS, (True, None)),
}


class EquihashPool(StratumMock):
    """Set `algorithm` or `personalization` before `push_job` to switch coins."""

    version = bytes.fromhex("04000000")

    def __init__(self, share_work=1, algorithm="equihash-48-5", *, flavour="s-nomp", **options):
        super().__init__(ALGORITHMS[algorithm], share_work, **options)
        self.flavour, self.habits = flavour, FLAVOURS[flavour]
        self.errors, self.extranonce_bytes = self.habits.errors, self.habits.nonce1_bytes
        self.personalization = self.algorithm.default_personalization
        self.share_limit_s = 600 if flavour == "s-nomp" else None

    def job_data(self):
        return self.version + self.rng.randbytes(100) + bytes.fromhex("34cf101c")

    def reply(self, client, request, result, error=None):
        if self.flavour == "miningcore" and not error:
            client.send({"id": request["id"], "result": result})
        else:
            super().reply(client, request, result, error)

    def on_mining_subscribe(self, client, request):
        if len(request["params"]) < 2:
            raise HangUp("too few parameters")
        client.subscribed = True
        self.reply(
            client, request, ["0HM" if self.flavour == "miningcore" else None, client.extranonce.hex()]
        )
        if self.flavour == "s-nomp":
            self.offer_job(client)

    def welcome(self, client):
        if self.flavour != "s-nomp" or self.job.id not in client.extranonces:
            self.offer_job(client)

    def on_mining_extranonce_subscribe(self, client, request):
        if self.habits.extranonce_reply:
            self.reply(client, request, *self.habits.extranonce_reply)

    def send_extranonce(self, client):
        client.notify("mining.set_extranonce", client.extranonce.hex(), 4)

    @on_loop
    def repeat_job_without_its_set(self):
        """What s-nomp does after a difficulty change: it overwrites the wrong parameter with `false`."""
        for client in self.clients:
            self.send_job(client, self.job, names_set=False)

    def send_job(self, client, job, names_set=True):
        if self.flavour == "miningcore":
            client.notify("mining.set_difficulty", 1000.0)
        elif self.flavour == "yiimp":
            client.notify("client.show_message", f"block {job.id}")
        client.notify("mining.set_target", f"{job.target:x}")
        edges = (0, 4, 36, 68, 100, 104, 108)
        fields = [job.data[edges[index] : edges[index + 1]].hex() for index in range(6)]
        named = [
            names_set and f"{self.algorithm.parameters.n}_{self.algorithm.parameters.k}",
            self.personalization.decode(),
        ]
        client.notify("mining.notify", job.id, *fields, job.clean, *named * self.habits.names_parameters)

    def time_is_good(self, job, when):
        return when == job.data[100:104]

    def proof(self, job, nonce1, when, nonce2, solution):
        prefix = length_prefix(self.algorithm.parameters.solution_bytes)
        if len(nonce1 + nonce2) != 32 or not solution.startswith(prefix) or not self.time_is_good(job, when):
            return None
        return Proof(job.data + nonce1 + nonce2, solution.removeprefix(prefix), self.personalization)


class AionPool(EquihashPool):
    """aion_pool2 or, with `solo`, the solo pool, whose only target is the network's."""

    def __init__(self, share_work=1, *, solo=False, **options):
        super().__init__(share_work, "equihash-210-9", flavour="miningcore", **options)
        self.solo, self.extranonce_bytes = solo, 8 if solo else 2
        self.errors = {outcome: {"code": -1, "message": words} for outcome, words in _WORDS.items()}

    def job_data(self):
        return self.rng.randbytes(32)

    def send_job(self, client, job):
        network_target = job.target if self.solo else job.target >> 32
        client.notify("mining.notify", job.id, job.clean, f"{network_target:064x}", job.data.hex())
        if not self.solo:
            client.notify("mining.set_target", f"{job.target:064x}")
        client.notify("mining.set_difficulty", 1000.0)

    def time_is_good(self, job, when):
        return len(when) == 8

    def checked_target(self, job):
        return job.target - 1

    def duplicate_key(self, proof):
        return proof.header
