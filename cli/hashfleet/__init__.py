"""The `hashfleet` and `coordinatorctl` commands."""

import os

# gRPC reads these as it is imported. It would print each failed handshake, which we explain ourselves,
# and run fork handlers for children that are always fresh interpreters.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
