"""Turns a flight sheet into a `hashfleet up` or a `hashfleet agent` command, and becomes that command.

python -m hashfleet.custom_miner.launch hive|mmpos PROGRAM [ARGUMENT...]
"""

import hashlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from hashfleet.display import plain
from hashfleet.failures import CommandError
from hashfleet_agent.options import usable_name
from hashfleet_proto.state_files import write_durably

# Put before every path that the scripts write to. Tests set it.
ROOT_VARIABLE = "HASHFLEET_MINER_ROOT"
_HOME = "/var/lib/hashfleet-miner"
_KEPT_SHEETS = 5
_TOKEN = re.compile(r"\s*hf\d+\.[0-9a-f]{16}\.")
_UNFILLED = re.compile(r"%(?:[DEZ]?WAL|wallet_address|user)%", re.IGNORECASE)
_TUNING = "the rig's OS sets clocks, power limits and fans, and the two would undo each other's settings"
_REFUSED_FLAGS = {
    "--allow-tuning": _TUNING,
    "--ceiling": _TUNING,
    "--state-dir": "each flight sheet has a state folder of its own, so that none mines another's pool",
}


def _refusal(message: str) -> CommandError:
    return CommandError(message, status=2)


@dataclass(frozen=True, slots=True)
class FlightSheet:
    """What the rig's OS says to mine. mmpOS calls it a miner profile."""

    pools: Sequence[str]
    user: str
    password: str
    algorithm: str
    # The rig's name. Empty for the host name.
    name: str
    # The owner's own flags, with each flag and each value as one word.
    extra: Sequence[str]

    @classmethod
    def from_hive(cls, variables: Mapping[str, str]) -> "FlightSheet":
        try:
            extra = shlex.split(variables.get("CUSTOM_USER_CONFIG", ""))
        except ValueError:
            raise _refusal("the extra config arguments have a quote that is never closed") from None
        names = ("CUSTOM_URL", "CUSTOM_TEMPLATE", "CUSTOM_PASS", "CUSTOM_ALGO", "WORKER_NAME")
        urls, user, password, algorithm, name = (variables.get(each, "").strip() for each in names)
        return cls(_addresses(urls), user, password, algorithm, name, _separated(extra))

    @classmethod
    def from_mmpos(cls, arguments: Sequence[str]) -> "FlightSheet":
        words = _separated(arguments)
        flags = ("--pool", "--user", "--password", "--coin", "--api-port")
        urls, user, password, coin, _ = (_take(words, flag) for flag in flags)
        return cls(_addresses(urls), user, password, coin, "", words)


def _addresses(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _separated(words: Sequence[str]) -> list[str]:
    """Write --flag=value as two words, and undo the long dash that a phone makes of two hyphens."""
    words = [re.sub("^[\N{EN DASH}\N{EM DASH}]-?", "--", word) for word in words]
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]


def _take(words: list[str], flag: str) -> str:
    """Remove a flag's first use, and return its value. mmpOS leaves out a value that is empty."""
    if flag not in words:
        return ""
    index = words.index(flag)
    del words[index]
    return words.pop(index).strip() if words[index:] and not words[index].startswith("--") else ""


def command_for(sheet: FlightSheet, home: Path) -> list[str]:
    """Return the arguments of `hashfleet`. Secrets go into files, since any user can list arguments."""
    extra = list(sheet.extra)
    for flag, reason in _REFUSED_FLAGS.items():
        if flag in extra:
            raise _refusal(f"remove {flag} from the extra arguments: {reason}")
    naming = ["--name", usable_name(sheet.name)] if sheet.name and "--name" not in extra else []
    token = _take(extra, "--token") or next(filter(_TOKEN.match, (sheet.password, sheet.user)), "")
    if token or "--coordinator" in extra or "--token-file" in extra:
        return ["agent", *naming, *_joining(sheet, token, extra, home / "agent")]
    return ["up", "--no-cpu-fallback", *naming, *_mining_alone(sheet, extra, home / "sheets")]


def _joining(sheet: FlightSheet, token: str, extra: list[str], state_dir: Path) -> list[str]:
    if "--coordinator" not in extra:
        if not sheet.pools or any("://" in address for address in sheet.pools):
            raise _refusal(
                "a token joins a fleet, so write the coordinator's HOST:PORT as the pool's address"
            )
        extra = ["--coordinator", ",".join(sheet.pools), *extra]
    if "--token-file" not in extra:
        if not token:
            raise _refusal("joining a fleet needs a join token; add --token TOKEN to the extra arguments")
        extra = ["--token-file", _secret_file(state_dir / "join-token", "".join(token.split())), *extra]
    return ["--state-dir", str(state_dir), *extra]


def _mining_alone(sheet: FlightSheet, extra: list[str], sheets: Path) -> list[str]:
    words = extra if "--config" in extra else [*_pool_flags(sheet, extra), *extra]
    state_dir = _state_dir_for(words, sheets)
    for index, word in enumerate(words[:-1]):
        if word == "--password":
            password, path = words[index + 1], state_dir / f"password-{index}"
            words[index : index + 2] = "--password-file", password and _secret_file(path, password)
    return ["--state-dir", str(state_dir), *words]


def _pool_flags(sheet: FlightSheet, extra: Sequence[str]) -> list[str]:
    """Return the flight sheet's flags.

    An extra flag replaces the sheet's own, unless it belongs to an extra --pool.
    """
    if not sheet.pools and "--pool" not in extra:
        raise _refusal("the flight sheet has no pool; fill in its address, or give a fleet's token")
    if not sheet.algorithm and "--algorithm" not in extra:
        raise _refusal(
            "the flight sheet has no algorithm; add, say, --algorithm quantus to the extra arguments"
        )
    if unfilled := _UNFILLED.search(sheet.user):
        raise _refusal(f"the wallet template still holds {unfilled[0]}; choose a wallet in the flight sheet")
    flags = [word for address in sheet.pools for word in ("--pool", address)]
    # Drop the "x" that both systems use for "no password", since a node would take it as a real one.
    password = "" if sheet.password == "x" else sheet.password
    for flag, value in (("--algorithm", sheet.algorithm), ("--user", sheet.user), ("--password", password)):
        is_given = flag in extra or f"{flag}-file" in extra
        if is_given and "--pool" in extra and (value or flag != "--algorithm"):
            flags += [flag, value] * len(sheet.pools)
        elif value and not is_given:
            flags += [flag, value]
    return flags


def _state_dir_for(words: Sequence[str], sheets: Path) -> Path:
    """Return the state folder of these flags, and delete the folders of sheets that were not used lately.

    A coordinator keeps the pools that it has stored. Separate folders leave it none from another sheet.
    """
    state_dir = sheets / hashlib.sha256(os.fsencode(shlex.join(words))).hexdigest()[:16]
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    state_dir.touch()
    others = sorted(set(sheets.iterdir()) - {state_dir}, key=lambda folder: -folder.stat().st_mtime)
    for folder in others[_KEPT_SHEETS - 1 :]:
        shutil.rmtree(folder, ignore_errors=True)
    return state_dir


def _secret_file(path: Path, secret: str) -> str:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An unchanged file is left alone, so that the miner still starts on a full disk.
    if not path.exists() or path.read_text() != f"{secret}\n":
        write_durably(path, secret)
    return str(path)


def environment_for(variables: Mapping[str, str], home: Path) -> dict[str, str]:
    return {
        # Use any free ports, since nothing needs to reach them and a fixed one could be taken. A flag
        # overrides this.
        "HASHFLEET_LISTEN": "127.0.0.1:0",
        "HASHFLEET_METRICS_LISTEN": "127.0.0.1:0",
        **{name: value for name, value in variables.items() if not name.startswith("CUSTOM_")},
        "HASHFLEET_ALLOW_TUNING": "false",
        "XDG_CACHE_HOME": str(home / "cache"),
        # Hive OS leaves its disabled cards out of CUDA_VISIBLE_DEVICES, and counts them in PCI order.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def _home() -> Path:
    """The state's folder. It is outside the miner's own, which the OS deletes at each upgrade."""
    root = os.environ.get(ROOT_VARIABLE, "")
    return Path(root + _HOME) if root or not os.geteuid() else Path.home() / ".local/state/hashfleet-miner"


def main(system: str, program: str, *arguments: str) -> NoReturn:
    home = _home()
    try:
        sheet = FlightSheet.from_hive(os.environ) if system == "hive" else FlightSheet.from_mmpos(arguments)
        os.execve(program, [program, *command_for(sheet, home)], environment_for(os.environ, home))
    except CommandError as error:
        print("error:", plain(str(error)), file=sys.stderr)
        sys.exit(error.status)
    except OSError as error:
        sys.exit(f"error: cannot use {error.filename or home}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
