"""The fleet on a terminal. Only `app` and `device_table` need Textual."""
