"""Upgrades that a coordinator orders: fetching a version, trying it, and going back if it does not mine."""
