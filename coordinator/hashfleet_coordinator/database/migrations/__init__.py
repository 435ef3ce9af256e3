"""Alembic's script folder. Each revision in versions/ is frozen once it is released."""
