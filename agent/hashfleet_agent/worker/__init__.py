"""The process that mines on one device."""
