"""A list of device views that stays compressed until somebody reads it."""

import zlib
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from typing import overload

from hashfleet_proto.v1.fleet_pb2 import DeviceView, ListDevicesResponse


class PackedViews(Sequence[DeviceView]):
    """Device views in compressed batches, which take about a tenth of the memory of parsed ones.

    A coordinator takes snapshots even while nobody looks at them. Parsed, each would move 10 MB about the
    heap at 8,000 devices, and leave it more fragmented. Using this as a sequence unpacks it for good, whereas
    `scan` and `pick` keep nothing.
    """

    def __init__(self) -> None:
        # Each batch, with the positions of its views.
        self._batches: list[tuple[range, bytes]] = []
        self._length = 0

    def add(self, batch: ListDevicesResponse) -> None:
        """Append some views. Call this only before the first read."""
        positions = range(self._length, self._length + len(batch.devices))
        self._batches.append((positions, zlib.compress(batch.SerializeToString(), zlib.Z_BEST_SPEED)))
        self._length = positions.stop

    def scan(self) -> Iterator[DeviceView]:
        for _, packed in self._batches:
            yield from _unpack(packed)

    def pick(self, wanted: Set[int]) -> dict[int, DeviceView]:
        """Return the views at some positions."""
        return {
            position: view
            for positions, packed in self._batches
            if not wanted.isdisjoint(positions)
            for position, view in zip(positions, _unpack(packed), strict=True)
            if position in wanted
        }

    @cached_property
    def _unpacked(self) -> list[DeviceView]:
        return list(self.scan())

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[DeviceView]:
        return iter(self._unpacked)

    @overload
    def __getitem__(self, index: int) -> DeviceView: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[DeviceView]: ...

    def __getitem__(self, index: int | slice) -> DeviceView | Sequence[DeviceView]:
        return self._unpacked[index]


def _unpack(packed: bytes) -> Sequence[DeviceView]:
    return ListDevicesResponse.FromString(zlib.decompress(packed)).devices
