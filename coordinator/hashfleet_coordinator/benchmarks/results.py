"""Stored bench results."""

from collections.abc import Collection
from itertools import islice
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict
from sqlalchemy import Connection, Row, delete, func, select

from hashfleet_coordinator.database.tables.benchmarks import benchmarks
from hashfleet_coordinator.database.tables.history import storable_text
from hashfleet_proto.v1.tasks_pb2 import Benchmark

KEPT_PER_DEVICE_AND_ALGORITHM = 50
KEPT_IN_ALL = 100_000

_id = benchmarks.c.id
_TEXTS = ("agent", "model", "driver", "version", "actor")


def store(connection: Connection, result: Benchmark) -> int:
    """Store a result and return its id. The oldest results are deleted to make room."""
    texts = {name: getattr(result, name) for name in _TEXTS}
    texts |= {"device": result.address, "algorithm": result.measurement.algorithm}
    texts = {name: storable_text(text) for name, text in texts.items()}
    measurement = MessageToDict(result.measurement, preserving_proto_field_name=True)
    insert = benchmarks.insert().values(time=result.time.seconds, measurement=measurement, **texts)
    new_id: int = connection.execute(insert.returning(_id)).scalar_one()
    same = [benchmarks.c[name] == texts[name] for name in ("agent", "device", "algorithm")]
    surplus = select(_id).where(*same).order_by(_id.desc()).offset(KEPT_PER_DEVICE_AND_ALGORITHM)
    connection.execute(delete(benchmarks).where(_id.in_(surplus)))
    connection.execute(delete(benchmarks).where(_id <= new_id - KEPT_IN_ALL))
    return new_id


def newest(
    connection: Connection, names: Collection[str] | None, algorithm: str, ids: Collection[int], limit: int
) -> list[Benchmark]:
    """Return the newest results of the devices in `names`, or of every device if that is None.

    The names are matched here and not in SQL, because they may be too many for one statement.
    """
    query = select(_id, benchmarks.c.agent + "/" + benchmarks.c.device).order_by(_id.desc())
    if algorithm:
        query = query.where(benchmarks.c.algorithm == algorithm)
    found = connection.execute(query).all()
    wanted = (each for each, name in found if (names is None or name in names) and (not ids or each in ids))
    rows = select(benchmarks).where(_id.in_(list(islice(wanted, limit)))).order_by(_id.desc())
    return [_benchmark(row) for row in connection.execute(rows)]


def newest_of_each_device(connection: Connection) -> list[Benchmark]:
    """Return each device's newest result for each algorithm, unless that result was wrong."""
    ids = select(func.max(_id)).group_by(*benchmarks.c["agent", "device", "algorithm"])
    found = map(_benchmark, connection.execute(select(benchmarks).where(_id.in_(ids))))
    return [each for each in found if each.measurement.window_rates and not each.measurement.parity_fault]


def _benchmark(row: Row[Any]) -> Benchmark:
    result = Benchmark(id=row.id, address=row.device, **{name: getattr(row, name) for name in _TEXTS})
    result.time.FromSeconds(int(row.time))
    ParseDict(row.measurement, result.measurement, ignore_unknown_fields=True)
    return result
