"""Lets a sandboxed service have its --on-card-lost command run as root.

The service may only connect to a socket and name the lost cards. systemd then starts a second, short-lived
service, which takes the command from files that only root can change.
"""

import re
import sys
from itertools import pairwise

from hashfleet.failures import CommandError
from hashfleet.service.flags import stored_words
from hashfleet.service.layout import Service
from hashfleet_agent.card_loss import start_command

_FLAG = "--on-card-lost"
_MAX_REQUEST_BYTES = 8192
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|cpu")

_HEADING = "# Written by `hashfleet service install`, which replaces it.\n"
_SOCKET_UNIT = """
[Unit]
Description=Requests to run the --on-card-lost command of {service.name}
PartOf={service.name}.service

[Socket]
ListenStream={service.card_lost_socket}
SocketGroup={service.user}
SocketMode=0660
RemoveOnStop=yes
Accept=yes
MaxConnections=1
"""
_SERVICE_UNIT = """
[Unit]
Description=The --on-card-lost command of {service.name}
CollectMode=inactive-or-failed

[Service]
EnvironmentFile=-{service.variables_file}
ExecStart={program} service card-lost {service.role}
SyslogIdentifier={service.name}
StandardInput=socket
StandardError=journal
"""


def unit_texts(service: Service, quoted_program: str) -> list[str]:
    """Return the text of each of `service.card_lost_units`."""
    return [
        _HEADING + text.format(service=service, program=quoted_program)
        for text in (_SOCKET_UNIT, _SERVICE_UNIT)
    ]


def serve_request(service: Service, from_variable: str) -> None:
    """Read the lost cards from stdin, run the command, and print its exit status."""
    request = sys.stdin.buffer.readline(_MAX_REQUEST_BYTES).decode(errors="replace")
    # Accept only PCI addresses, because they are passed to a root shell in a variable.
    addresses = list(filter(_ADDRESS.fullmatch, request.split()))
    words = stored_words(service)
    given = [value for flag, value in pairwise(words) if flag == _FLAG]
    given += [word.partition("=")[2] for word in words if word.startswith(f"{_FLAG}=")]
    if not (command := given[-1] if given else from_variable):
        raise CommandError(f"{service.flags_file} has no {_FLAG}")
    print(start_command(command, addresses).wait())
