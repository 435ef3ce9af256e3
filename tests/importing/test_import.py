import json
import shlex

import pytest

from hashfleet.commands.importing import read_sources
from hashfleet.failures import CommandError
from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch, MatchIndex
from hashfleet_coordinator.config.fleetfile.writing import keys_to_yaml
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.v1.device_pb2 import DeviceInfo
from tests.support.fleet import HASHFLEET, run

LOLMINER = "lolMiner --coin ZCL --pool a.example:1 --user t1A"


def card(number, agent="rig", vendor="nvidia"):
    return DeviceFacts(agent, DeviceInfo(address=f"0000:{number + 4:02x}:00.0", vendor=vendor), {}, number)


class Imported:
    """The result of an import, after a trip through the fleet file's own reader."""

    def __init__(self, sources, wallet=None, agent=None):
        draft = read_sources(shlex.split(sources) if isinstance(sources, str) else list(map(str, sources)))
        text = keys_to_yaml(draft.fleet_file(wallet, agent))
        self.configuration = receive_fleet_file(text.encode(), "imported", {}).configuration
        self.notes = "\n".join(draft.notes)
        self.pools = [tuple(pool.stated().values()) for pool in self.configuration.pools.values()]

    def values(self, key, cards=4, **facts):
        """What each card gets for a profile key."""

        def value(device):
            profiles = sorted(self.configuration.profiles.values(), key=lambda each: -each.priority)
            stated = (getattr(each, key) for each in profiles if each.match.fits_device(device, ""))
            return next((each for each in stated if each is not None), None)

        return [value(card(number, **facts)) for number in range(cards)]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("command", "pools"),
    [
        (
            "./lolMiner -a EQUI192_7 --pers ZERO_PoW -p a.example:1 -u t1A.rig --tls on"
            " --pool b.example:2 --user t1B --tls off",
            [
                ("equihash-192-7", "stratum+ssl://a.example:1", "t1A.rig", "ZERO_PoW"),
                ("equihash-192-7", "stratum+tcp://b.example:2", "t1B", "ZERO_PoW"),
            ],
        ),
        (
            "SRBMiner-MULTI --algorithm quantus --pool a.example:1,b.example:2 --wallet qzA --worker rig"
            " --password m=solo,d=4 --tls true,false",
            [
                ("quantus", "stratum+ssl://a.example:1", "qzA.rig", "m=solo,d=4"),
                ("quantus", "stratum+tcp://b.example:2", "qzA.rig", "m=solo,d=4"),
            ],
        ),
        (
            "miniZ --par=144,5 --pers=auto --url=ssl://G1.rig:pw@a.example:1 --url G2@b.example:2",
            [
                ("equihash-144-5", "stratum+ssl://a.example:1", "G1.rig", "pw"),
                ("equihash-144-5", "stratum+tcp://b.example:2", "G2"),
            ],
        ),
        (
            "miner.exe --algo 144_5 --pers BitcoinZ -s a.example -n 1 -u t1A -p x --ssl 1",
            [("equihash-144-5", "stratum+ssl://a.example:1", "t1A", "BitcoinZ")],
        ),
    ],
)
def test_each_miners_pools_keep_their_order_logins_and_tls(command, pools):
    assert Imported(command).pools == pools


def test_per_card_lists_reach_their_cards_and_skipped_cards_stay_as_they_are():
    result = Imported(f"{LOLMINER} --cclk 1500,*,1410 --coff -100,200,0 --mclk 810 --moff 900 --apiport 80")
    assert result.values("core_lock_mhz") == [1500, None, 1410, None]
    assert result.values("core_offset_mhz") == [-100, 200, None, None]
    assert result.values("memory_lock_mhz") == [810] * 4
    assert result.values("memory_offset_mts") == [None] * 4
    for expected in ("left out --moff 900: ", "left out --apiport", "order may differ", "--allow-tuning"):
        assert expected in result.notes


def test_a_list_follows_the_chosen_cards_only_where_the_miner_says_so():
    srb = Imported("SRBMiner --algorithm quantus --gpu-id 3,1 --gpu-cclock0 1500,1410", agent="rig")
    assert srb.values("core_lock_mhz") == [None, 1410, None, 1500]
    assert srb.values("enabled") == [False, True, False, True]
    assert srb.values("enabled", agent="other") == [None] * 4
    lol = Imported(f"{LOLMINER} --devices 1,3 --cclk 1500,1410")
    assert lol.values("core_lock_mhz") == [None] * 4
    assert "not clear which card" in lol.notes


def test_a_clock_of_unclear_meaning_is_left_out():
    result = Imported(
        "miner -a 192_7 -s a.example:1 -u t1A --cclock 200 -100 --pl 70 --lock_cclock 1400 1500"
    )
    assert [result.values(key, 2) for key in ("core_offset_mhz", "power_limit_w")] == [[None, None]] * 2
    assert result.values("core_lock_mhz", 2) == [1400, 1500]
    assert "left out --cclock 200 -100: " in result.notes


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("lolMiner --algo ETCHASH --pool a.example:1 --user 0x1", "does not mine it"),
        ("SRBMiner --algorithm kawpow --gpu-fan0 50", "does not mine it"),
        (
            "SRBMiner --algorithm-cpu randomx --pool x.example:1 --wallet 4X"
            " --algorithm-gpu quantus --pool a.example:1 --wallet qzA",
            "does not mine it",
        ),
        ("t-rex -a kawpow", "but not of t-rex"),
        ("lolMiner --pool a.example:1 --user t1A", "no algorithm"),
        (f"{LOLMINER} --pool b.example:2 --pool c.example:3 --user t1B", "3 pools but 2 of --user"),
        (f"{LOLMINER} --tls maybe", "neither on nor off"),
        (f"{LOLMINER} --fan 400", "fan_percent"),
    ],
)
def test_what_cannot_be_carried_over_is_refused(command, cause):
    with pytest.raises(CommandError, match=cause):
        Imported(command)


SHELL = """#!/bin/bash
# ./lolMiner --algo ETCHASH, which isn't used
POOL=a.example:1#xnsub
export WALLET="t1A.$(hostname)"   # mine
touch MARKER
cd "$(dirname "$0")"
echo "starting lolMiner --now"
while true; do sudo ./lolMiner --coin ZCL \\
  --pool $POOL --user "${WALLET}" --pass 'a$b c' --log $(touch MARKER) $@ 2>&1 | tee log; done
"""
BATCH = """@echo off
rem lolMiner.exe --algo ETCHASH, which isn't used
set "POOL=a.example:1#xnsub"
SET wallet=t1A.%COMPUTERNAME%
cd /d %~dp0
:again
"C:\\Program Files\\lolMiner.exe" --coin ZCL ^
  --pool %POOL% --user %WALLET% --pass "a$b c" %*
if errorlevel 1 goto again
"""


@pytest.mark.parametrize(("name", "text"), [("mine.sh", SHELL), ("mine.bat", BATCH), ("mine.txt", BATCH)])
@pytest.mark.parametrize(
    "as_saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_script_is_read_and_never_run(saved, tmp_path, name, text, as_saved):
    script = saved(name, as_saved(text.replace("MARKER", str(tmp_path / "ran"))))
    assert Imported([script]).pools == [
        ("zclassic", "stratum+tcp://a.example:1", "t1A.{agent}", "a$b c", True)
    ]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("lolMiner --coin ZCL --pool a.example:1 --user $WALLET", "--user comes from WALLET"),
        ("lolMiner --coin ZCL --pool a.example:1 --user `cat wallet`", "--user comes from a command"),
        (f"{LOLMINER}\n{LOLMINER}B", "2 different ways"),
        (f'{LOLMINER} --pass "x', "never closed"),
        ("A=x\n" + "A=$A$A\n" * 40, "over 4096 characters"),
        ("xmrig -o a.example:1", "starts none of"),
        (LOLMINER.encode("utf-16"), "save it as UTF-8"),
        (f"{LOLMINER}\xe9".encode("latin-1"), "not UTF-8"),
        ("#" * 70_000, "limit of 64 KiB"),
        ('{"items": [{"coin": "ZCL"}]}', "miner_config"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(saved, content, cause):
    with pytest.raises(CommandError, match=cause):
        Imported([saved("mine.sh", content)])


START = "lolMiner --coin ZCL --pool a.example:1 --user"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.bat", f"setlocal enableDelayedExpansion\nset W=t1A\nset R=rig\n{START} !W!.!R! %1 %2"),
        ("a.bat", f'start "miner" /min %~dp0{START} t1A.rig'),
        ("a.bat", f"if %V% == 10 goto new\n{START} t1A.rig --nocolor\n:new\n{START} t1A.rig"),
        ("a.sh", f"screen -S miner -dm ./{START} t1A.rig --log miner --nocolor"),
        ("a.sh", f'W=t1Old\nW=t1A.rig; ./{START} $W "$1"'),
        ("a.sh", f"readonly A=t1A\nW=$A\nif true; then cd x; fi\nW+=.rig\n./{START} $W"),
    ],
)
def test_a_script_gives_the_wallet_that_running_it_would(saved, name, text):
    assert Imported([saved(name, text)]).pools == [("zclassic", "stratum+tcp://a.example:1", "t1A.rig")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.bat", f"set W=t1Sample\nif exist x set W=t1A\n{START} %W%"),
        ("a.bat", f"set W=t1Sample\nset /p W=Wallet: \n{START} %W%"),
        ("a.bat", f"goto %1\n:a\nset W=t1A\ngoto run\n:b\nset W=t1B\n:run\n{START} %W%"),
        ("a.bat", f"{START} %1.rig"),
        ("a.sh", f"{START} $1.rig"),
        ("a.sh", f"W=t1Sample\nif [ -f x ]; then W=t1A; fi\n{START} $W"),
        ("a.sh", f"W=t1Sample\n[ -f x ] && W=t1A\n{START} $W"),
        ("a.sh", f"W=t1Sample\n. ./my.conf\n{START} $W"),
        ("a.sh", f"W=t1Sample\nread -r W\n{START} $W"),
        ("a.sh", f"case $HOSTNAME in\n a) C=1500 ;;\n *) C=2400 ;;\nesac\n{START} t1A --cclk $C"),
    ],
)
def test_a_wallet_or_clock_that_depends_on_the_run_is_refused(saved, name, text):
    with pytest.raises(CommandError, match="only running the script could tell"):
        Imported([saved(name, text)])


def test_flags_from_an_unknown_variable_are_listed_as_left_out(saved):
    assert "what comes from OVERCLOCK" in Imported([saved("a.sh", f"{LOLMINER} --nocolor $OVERCLOCK")]).notes


def test_a_flight_sheet_and_its_overclock_file(saved):
    config = {
        "url": "a.example:1\nb.example:2",
        "template": "%WAL%.%WORKER_NAME%",
        "algo": "EQUI192_7",
        "user_config": "--tls on\n--pl 200",
    }
    items = [
        {"coin": "XMR", "miner": "xmrig", "miner_config": {}},
        {"coin": "ZCL", "miner": "lolminer", "miner_config": config},
    ]
    overclock = 'CLOCK="100 1500 150"\nMEM="0 2000"\nPLIMIT="120"\nFAN="70 60"\nOHGODAPILL_ENABLED="1"\n'
    files = [saved("nvidia-oc.conf", overclock), saved("sheet.json", json.dumps({"items": items}))]
    with pytest.raises(CommandError, match="--wallet"):
        Imported(files)

    result = Imported(files, wallet="t1A")
    urls = ("stratum+ssl://a.example:1", "stratum+ssl://b.example:2")
    assert result.pools == [("zclassic", url, "t1A.{agent}") for url in urls]
    assert result.values("core_offset_mhz") == [100, None, 150, 150]
    assert result.values("memory_offset_mts") == [None, 2000, 2000, 2000]
    assert result.values("fan_percent") == [70, 60, 60, 60]
    assert result.values("fan_percent", vendor="amd") == [None] * 4
    assert result.values("power_limit_w") == [200] * 4
    for expected in ("1500 of CLOCK", "PLIMIT=120", "OHGODAPILL_ENABLED", "xmrig on XMR"):
        assert expected in result.notes


def test_the_command_prints_the_file_and_keeps_its_notes_apart():
    result = run(*HASHFLEET, "import", "--", *shlex.split(f"{LOLMINER} --odd\x1b[2J secret"))
    assert receive_fleet_file(result.stdout.encode(), "", {}).configuration.pools["main"].user == "t1A"
    assert "note: left out --odd" in result.stderr
    assert "\x1b" not in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize(
    ("pattern", "numbers"), [("1", [1]), ("rig/2", [2]), ("r*/0", [0]), ("other/1", []), ("*1", [])]
)
def test_a_profile_matches_a_card_by_its_number(pattern, numbers):
    match = DeviceMatch(device=pattern)
    fitting = [device for device in map(card, range(3)) if match.fits_device(device, "")]
    assert [device.number for device in fitting] == numbers
    assert all(MatchIndex([match]).candidates(device) for device in fitting)


@pytest.mark.parametrize("flag", [" --tls", " \N{EN DASH}tls", " \N{EM DASH}tls", "\N{NO-BREAK SPACE}--tls"])
def test_a_line_that_was_copied_from_a_web_page_keeps_its_flags(saved, flag):
    line = f"{LOLMINER} --pass secret{flag} on"
    for sources in (line, [line], [saved("mine.bat", line)], [saved("my - miner.sh", line)]):
        assert Imported(sources).pools == [("zclassic", "stratum+ssl://a.example:1", "t1A", "secret")]
