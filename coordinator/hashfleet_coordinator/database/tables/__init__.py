"""The database schema. Each module here adds its tables to one shared `metadata`."""

import importlib
import pkgutil

from sqlalchemy import MetaData

metadata = MetaData()


def whole_schema() -> MetaData:
    """Return `metadata`, with every area's tables in it."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return metadata
