"""The one read model: the fleet's present state, its history and its problems.

gRPC, HTTP and the controllers all read here. On a coordinator, `fleet.FleetQueries` answers for the present
and `history.HistoryQueries` for the past.

`snapshot`, `problems`, `diagnosis`, `rows`, `history_rows` and `units` do no I/O. `coordinatorctl` imports
them too, so they must not import SQLAlchemy, pydantic or NumPy, which are slow to load.
"""
