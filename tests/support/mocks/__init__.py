"""Strict stand-ins for pools and nodes. `base.Mock` describes the shape that they share."""
