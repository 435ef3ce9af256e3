"""The `hashfleet service` commands, which install and remove systemd services."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hashfleet.application import create_app, examples
from hashfleet.display import plain
from hashfleet.failures import CommandError
from hashfleet.running import only_checking_flags
from hashfleet.service.layout import Service, ServiceRole

if TYPE_CHECKING:
    from hashfleet.service.steps import Step

service_app = create_app(
    "Run Hashfleet as a service that starts with this host.",
    examples("sudo hashfleet service install up --config fleet.yaml", "sudo hashfleet service uninstall up"),
)

INSTALL_EXAMPLES = examples(
    "sudo hashfleet service install up --config fleet.yaml --allow-tuning",
    "sudo hashfleet service install coordinator --config fleet.yaml --listen 0.0.0.0:7433",
    "sudo hashfleet service install agent --coordinator 192.0.2.10 --token-file join-token",
    "sudo hashfleet service install agent        # again, as after an upgrade: keeps its flags",
)
UNINSTALL_EXAMPLES = examples(
    "sudo hashfleet service uninstall agent", "sudo hashfleet service uninstall up --purge"
)

RoleArgument = Annotated[
    ServiceRole, typer.Argument(help="The command that the service runs.", show_default=False)
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Print the steps, and change nothing.")]


@service_app.command(
    epilog=INSTALL_EXAMPLES, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)
def install(context: typer.Context, role: RoleArgument, dry_run: DryRunOption = False) -> None:
    """Set up and start a service. After its name, give the flags of that command."""
    from hashfleet.service import flags, steps, unit

    service = Service(role)
    if not dry_run:
        _require_root_and_systemd(role)
    variables = flags.stored_variables(service)
    words = context.args or flags.stored_words(service)
    words = [*words, *flags.inherited_words(service, words, variables)]
    parsed = _check_flags(context, service, words, variables)
    switches = {name for each in _command(context, role).params if each.is_flag for name in each.opts}
    settings = flags.Settings.gather(service, flags.split_flags(words, switches))
    program = unit.running_program(service)
    is_tuning, has_card_lost = bool(parsed.get("allow_tuning")), bool(parsed.get("on_card_lost"))
    _carry_out(
        steps.install_steps(settings, program, is_tuning=is_tuning, has_card_lost=has_card_lost), dry_run
    )
    if dry_run:
        return
    print(f"{service.name} is running, and starts with this host. Its log: journalctl -u {service.name}")
    if parsed.get("config"):
        print(f"It reads its own copy of the fleet file: {service.settings_dir / 'config/fleet.yaml'}")
    if role.coordinates:
        print("To see the fleet, run: sudo coordinatorctl status")


@service_app.command(epilog=UNINSTALL_EXAMPLES)
def uninstall(
    role: RoleArgument,
    purge: Annotated[bool, typer.Option("--purge", help="Delete the history and the tokens too.")] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Stop a service, put the hardware back, and remove all that `install` made except the history."""
    from hashfleet.service import steps

    service = Service(role)
    if not dry_run:
        _require_root_and_systemd(role)
    if not (service.unit_file.exists() or service.settings_dir.exists() or purge):
        installed = ", ".join(other.role for other in service.others_installed()) or "none"
        print(f"{service.name} is not installed. The services on this host: {installed}.")
        return
    _carry_out(steps.uninstall_steps(service, purge=purge), dry_run)
    if dry_run:
        return
    print(f"{service.name} is removed.")
    if not role.coordinates:
        print("Before this host joins again, run this on the coordinator: coordinatorctl agents forget NAME")
    elif not purge:
        print(f"The history and the tokens are still in {service.state_dir}. --purge deletes them.")


@service_app.command(hidden=True, epilog=examples("hashfleet service run agent"))
def run(context: typer.Context, role: RoleArgument) -> None:
    """Run a command with its stored flags. The units call this, which keeps passwords off command lines."""
    from hashfleet.service.flags import stored_words

    service, command = Service(role), _command(context, role)
    words = ["--state-dir", str(service.state_dir), *stored_words(service)]
    with command.make_context(role, words, parent=context.find_root()) as inner:
        command.invoke(inner)


@service_app.command("card-lost", hidden=True, epilog=examples("hashfleet service card-lost agent"))
def card_lost(role: RoleArgument) -> None:
    """Run a service's --on-card-lost command. A unit calls this, as root, when that service asks."""
    from hashfleet.service.card_loss import serve_request

    serve_request(Service(role), os.environ.get("HASHFLEET_ON_CARD_LOST", ""))


def _command(context: typer.Context, role: ServiceRole) -> Any:
    root: Any = context.find_root().command
    return root.commands[role]


def _require_root_and_systemd(role: ServiceRole) -> None:
    if os.geteuid():
        raise CommandError("this needs root; put sudo before it, or add --dry-run to see what it would do")
    if not Path("/run/systemd/system").is_dir():
        raise CommandError(f"this host does not run systemd; start `hashfleet {role}` from its own start-up")


def _check_flags(
    context: typer.Context, service: Service, words: Sequence[str], variables: dict[str, str]
) -> dict[str, Any]:
    """Let the command judge its flags before anything changes, and return their values."""
    # The service will see its own variables, and none of this shell's.
    for name in [name for name in os.environ if name.startswith("HASHFLEET_")]:
        del os.environ[name]
    os.environ.update(variables)
    given = {word.partition("=")[0] for word in words}
    if "--state-dir" in given:
        raise CommandError(
            f"a service keeps its state in {service.state_dir}, so remove --state-dir;"
            " to carry a fleet over, first copy its state folder there",
            status=2,
        )
    if "--duration" in given:
        raise CommandError("a service runs until it is stopped, so remove --duration", status=2)
    command = _command(context, service.role)
    with command.make_context(service.role, list(words), parent=context.find_root()) as inner:
        with only_checking_flags():
            command.invoke(inner)
        return dict(inner.params)


def _carry_out(steps: Iterable["Step"], dry_run: bool) -> None:
    os.umask(0o022)
    # Planning can fail too, so all of it comes before the first change.
    for step in list(steps):
        print(plain(f"would {step.description}" if dry_run else step.description), flush=True)
        try:
            if not dry_run:
                step.action()
        except OSError as error:
            raise CommandError(f"cannot {step.description}: {error.strerror}") from None


def add_commands(app: typer.Typer) -> None:
    app.add_typer(service_app, name="service")
