"""What is hashed, in the one form that every algorithm shares."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self


class Span(NamedTuple):
    """A run of bytes in a header."""

    offset: int
    size: int

    def read(self, header: bytes) -> bytes:
        return header[self.offset : self.offset + self.size]

    def write(self, header: bytes, value: bytes) -> bytes:
        if len(value) != self.size:
            raise ValueError(f"{len(value)} bytes given for a field of {self.size}")
        return header[: self.offset] + value + header[self.offset + self.size :]


NO_BYTES = Span(0, 0)


@dataclass(frozen=True, slots=True)
class Proof:
    """Everything that a verifier needs: a finished header and, for Equihash, its solution."""

    header: bytes
    solution: bytes = b""
    personalization: bytes = b""


@dataclass(frozen=True, slots=True)
class Work:
    """A header template, and which of its bytes a miner may change.

    `header` is the whole hashed message, with the pool's own extranonce already in place. Leases divide
    `extranonce`, read as a big-endian integer. For each extranonce a kernel fills `nonce` as it sees fit;
    Equihash has no such bytes. `time` holds little-endian seconds, and is empty where it must not roll.
    """

    header: bytes
    extranonce: Span
    nonce: Span = NO_BYTES
    time: Span = NO_BYTES
    personalization: bytes = b""

    def header_for(self, extranonce: int) -> bytes:
        return self.extranonce.write(self.header, extranonce.to_bytes(self.extranonce.size))

    def proof(self, extranonce: int, nonce: bytes, solution: bytes = b"") -> Proof:
        return Proof(self.nonce.write(self.header_for(extranonce), nonce), solution, self.personalization)

    def with_time(self, time: bytes) -> Self:
        header = self.time.write(self.header, time)
        # Every share passes through here, and few have moved their time.
        return self if header == self.header else replace(self, header=header)

    def rolled(self, seconds: int) -> Self:
        """This work with its time field moved on by `seconds`."""
        moved = int.from_bytes(self.time.read(self.header), "little") + seconds
        return self.with_time(min(moved, 256**self.time.size - 1).to_bytes(self.time.size, "little"))
