"""The `hashfleet` command."""

from typing import Annotated

import typer

from hashfleet.application import create_app, examples, print_version, run_app
from hashfleet.commands.agent import AGENT_EXAMPLES, agent
from hashfleet.commands.bench import BENCH_EXAMPLES, bench
from hashfleet.commands.coordinator import COORDINATOR_EXAMPLES, coordinator
from hashfleet.commands.database import COPY_EXAMPLES, copy_database
from hashfleet.commands.devices import DEVICES_EXAMPLES, devices
from hashfleet.commands.doctor import DOCTOR_EXAMPLES, doctor
from hashfleet.commands.hold import HOLD_EXAMPLES, hold
from hashfleet.commands.importing import IMPORT_EXAMPLES, import_settings
from hashfleet.commands.local import PAUSE_EXAMPLES, RESUME_EXAMPLES, STATUS_EXAMPLES, pause, resume, status
from hashfleet.commands.reset import RESET_EXAMPLES, reset
from hashfleet.commands.service import service_app
from hashfleet.commands.solve import SOLVE_EXAMPLES, solve
from hashfleet.commands.up import UP_EXAMPLES, up

app = create_app(
    "Mine on your own GPUs. Every flag can also be set by a variable: --state-dir is HASHFLEET_STATE_DIR.",
    examples("hashfleet up", "hashfleet bench --algorithm decred", "hashfleet doctor"),
)


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command(epilog=UP_EXAMPLES)(up)
app.command(epilog=COORDINATOR_EXAMPLES)(coordinator)
app.command(epilog=AGENT_EXAMPLES)(agent)
app.command(epilog=STATUS_EXAMPLES)(status)
app.command(epilog=PAUSE_EXAMPLES)(pause)
app.command(epilog=RESUME_EXAMPLES)(resume)
app.add_typer(service_app, name="service")
app.command("import", epilog=IMPORT_EXAMPLES)(import_settings)
app.command(epilog=DEVICES_EXAMPLES)(devices)
app.command(epilog=DOCTOR_EXAMPLES)(doctor)
app.command(epilog=BENCH_EXAMPLES)(bench)
app.command(epilog=SOLVE_EXAMPLES)(solve)
app.command(epilog=COPY_EXAMPLES)(copy_database)
app.command(epilog=HOLD_EXAMPLES, context_settings={"allow_interspersed_args": False})(hold)
app.command(epilog=RESET_EXAMPLES)(reset)


def run() -> None:
    run_app(app, "hashfleet")
