# shellcheck shell=bash
# A service made from a pip install, on Debian 12. The copy is in a home folder, as after scripts/up, and the
# sandbox hides the rest of that folder.

pip_has_a_share() { on plain coordinatorctl shares --format csv | grep -q ,accepted,; }

check_pip() {
  local base=${HASHFLEET_CHECK_PIP_BASE:-${scratch:?}/pip-base} copy=/home/ann/hashfleet agent
  local trusted=/etc/ssl/certs/ca-certificates.crt
  make_root bookworm "$base" python3-venv,gcc,libc6-dev
  start_host plain 6
  on plain install -d -m 700 /home/ann
  on plain mkdir $copy
  on plain touch /home/ann/diary
  git ls-files -z | tar -c --null --files-from - | on plain tar -x -C $copy
  on plain python3 -m venv $copy/.venv
  # Test hosts have no route out, so pip runs on this machine's network, and trusts what this machine trusts.
  cp $trusted "$scratch/plain$trusted"
  PIP_CERT=$trusted chroot "$scratch/plain" $copy/.venv/bin/pip install --quiet --no-compile \
    --constraint $copy/constraints.txt --editable $copy

  on plain sh -c 'printf "#!/bin/sh\nid -u >/run/smi-user" | install /dev/stdin /usr/bin/nvidia-smi'
  on plain $copy/.venv/bin/hashfleet service install up --algorithm decred --devices cpu
  expect "the coordinator answers as soon as it is installed" on plain coordinatorctl pools
  expect "root ran the driver's tool first" test "$(on plain cat /run/smi-user)" = 0
  expect "a missing driver tool is not logged" not grep nvidia <(on plain journalctl --unit hashfleet-up)
  wait_for "an accepted share" pip_has_a_share
  agent=$(on plain pgrep --oldest --uid hashfleet --full 'service run up')
  expect "the service sees its program" on plain test -e "/proc/$agent/root$copy/.venv/bin/hashfleet"
  expect "it sees nothing else of that home" not on plain test -e "/proc/$agent/root/home/ann/diary"
  on plain hashfleet service uninstall up --purge
  expect "no command is left" test -z "$(on plain ls /usr/local/bin)"
  expect "the pip install stays" on plain $copy/.venv/bin/hashfleet --version
  cut_power plain
}
