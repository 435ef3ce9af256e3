"""A seeded simulation of whole fleets around the real core."""
