"""Everything on the wire between the coordinator and its pools and nodes."""
