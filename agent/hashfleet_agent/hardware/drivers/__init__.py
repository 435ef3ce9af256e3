"""The code that talks to NVML and sysfs. Every call may block."""
