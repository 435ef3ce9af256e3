"""Supervision: keeps a healthy worker process running on each device."""
