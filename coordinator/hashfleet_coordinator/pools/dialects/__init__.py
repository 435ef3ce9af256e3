"""One module a protocol. `table` says which one serves a pool."""
