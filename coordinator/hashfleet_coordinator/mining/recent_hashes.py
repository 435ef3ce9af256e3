"""Telling a share that has been seen before."""

from array import array

MAX_HASH_BYTES = 64


def _empty_table(slots: int) -> "array[int]":
    return array("q", [0]) * slots


def _slot_for(table: "array[int]", fingerprint: int) -> int:
    """Where the fingerprint is, or else the empty slot where it belongs."""
    slot = fingerprint % len(table)
    while table[slot] and table[slot] != fingerprint:
        slot = (slot + 1) % len(table)
    return slot


class RecentHashes:
    """Remembers between `capacity` and twice as many.

    A set would take six times the memory, and would grow for as long as it took to fill.
    """

    def __init__(self, capacity: int = 100_000) -> None:
        self._capacity = self._room = capacity
        self._newer, self._older = _empty_table(2 * capacity), _empty_table(2 * capacity)

    def add(self, pow_hash: int) -> bool:
        """False when it was there already."""
        # Python salts the hash of bytes, so an agent cannot aim its shares at one part of the table.
        fingerprint = hash(pow_hash.to_bytes(MAX_HASH_BYTES)) or 1
        if any(table[_slot_for(table, fingerprint)] for table in (self._newer, self._older)):
            return False
        if not self._room:
            self._newer, self._older = _empty_table(len(self._newer)), self._newer
            self._room = self._capacity
        self._newer[_slot_for(self._newer, fingerprint)] = fingerprint
        self._room -= 1
        return True
