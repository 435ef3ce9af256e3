"""Keeping a working worker on each device."""
