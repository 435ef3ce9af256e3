"""Finding a host's devices without starting a driver in this process."""
