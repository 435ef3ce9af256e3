"""Addresses for the servers that benchmarks and tests start."""

import socket

from hashfleet_proto.channels import Address

LOOPBACK = "127.0.0.1"


def free_address() -> Address:
    """A connection left in TIME_WAIT keeps the kernel from picking it again, yet a server can bind it."""
    with socket.create_server((LOOPBACK, 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return Address(*probe.getsockname())
