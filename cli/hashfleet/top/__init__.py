"""Terminal views of the fleet. Only `app` and `device_table` import Textual."""
