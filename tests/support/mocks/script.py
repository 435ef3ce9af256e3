"""Driving a conversation with no socket."""

import json

from hashfleet_coordinator.pools.memory import PoolMemory
from tests.support.mocks.miner import pool_config


class Script:
    """Stands in for the session, and keeps what the conversation sends and announces."""

    def __init__(self, dialect, algorithm, **keys):
        self.config = pool_config(
            {"algorithm": algorithm, "url": "pool.example:3333", "user": "rig1"}, **keys
        )
        self.url, self.sent, self.jobs = self.config.url, [], []
        self.user, self.memory = self.config.user, PoolMemory()
        self.announce = self.jobs.append
        self.awaiting = self.note = lambda *_: None
        self.conversation = dialect(self, lambda line: self.sent.append(json.loads(line)))
        self.conversation.start()

    def hear(self, *messages):
        for message in messages:
            self.conversation.receive(json.dumps(message).encode())
