"""Pool protocols, one in each module. `table` chooses the protocol for a pool."""
