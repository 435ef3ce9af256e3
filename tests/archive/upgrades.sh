# shellcheck shell=bash
# Upgrades of the rigs that the joining story made: a good one, broken ones, a power cut and a full disk.

# shellcheck source=tests/archive/joining.sh
. tests/archive/joining.sh

# add_build COMMIT [SHELL_LINE]: gives the hub the archive as another commit. Its program first runs that line.
add_build() {
  local home=${scratch:?}/build/hashfleet
  [[ -d $home ]] || { mkdir "$scratch/build" && tar -xzf "${archive:?}" -C "$scratch/build"; }
  sed -i "s/\"commit\": \"[^\"]*\"/\"commit\": \"$1\"/" "$home/build.json"
  echo "$1" >"$(echo "$home"/python/lib/python3*/site-packages/hashfleet_proto)/commit.txt"
  sed "1a ${2:-:}" archive/files/bin/hashfleet >"$home/bin/hashfleet"
  tar -c -C "$scratch/build" hashfleet | gzip -1 >"$scratch/hub/root/$1.tar.gz"
  ctl archives add "/root/$1.tar.gz"
}

upgrade() { paste_on hub "coordinatorctl agents upgrade $*"; }
mines_with() { ctl agents "$1" | grep -Eq "^$1 +connected +1 of 1 .* $2 "; }
unpacked_on() { on "$1" sh -c 'ls -d /var/cache/hashfleet-agent*/hashfleet/upgrades/*/*/' | wc -l; }
has_only_one_upgrade() { [[ $(unpacked_on "$1") == 1 ]]; }

upgrade_well() {
  add_build good1
  expect "a good upgrade succeeds" upgrade all
  expect "one rig goes first" said "rig2: wave 2"
  for rig in rig1 rig2; do
    expect "$rig mines with the new build" mines_with $rig good1
  done
  cut_power rig1
  start_host rig1 11
  wait_for "rig1 to keep its upgrade after a reboot" mines_with rig1 good1
}

upgrade_badly() {
  add_build crashes 'exit 3'
  expect "a build that crashes fails" not upgrade all
  expect "the cause is given" said "rig1: FAILED: it exited with status 3"
  expect "the second rig is spared" said "rig2: left out: an earlier rig failed"
  wait_for "rig1 to mine again" mines_with rig1 good1

  add_build hangs 'exec sleep 600'
  expect "a build that hangs fails" not upgrade rig1 --within 30s
  expect "the cause is given" said "not mining within 30 s"
  wait_for "rig1 to mine again" mines_with rig1 good1
}

cut_power_midway() {
  upgrade rig1 --to hangs &
  local command=$!
  wait_for "the trial to begin" on rig1 pgrep --full '^sleep 600'
  cut_power rig1
  start_host rig1 11
  expect "a power cut during the trial fails the upgrade" not wait $command
  expect "the cause is given" said "lost power"
  wait_for "rig1 to mine again" mines_with rig1 good1

  add_build good2
  upgrade rig1 &
  command=$!
  wait_for "unpacking to begin" on rig1 sh -c 'ls /var/cache/*/hashfleet/upgrades/*/*/archive.tar.gz'
  cut_power rig1
  start_host rig1 11
  expect "a power cut during the download fails the upgrade" not wait $command
  wait_for "rig1 to mine again" mines_with rig1 good1
  wait_for "the remains to be deleted" has_only_one_upgrade rig1
}

fill_disk_midway() {
  local cache=/var/cache/hashfleet-agent-tuning command
  on rig2 systemctl stop hashfleet-agent
  on rig2 sh -c "mv $cache /root/cache && mkdir $cache && mount -t tmpfs -o size=1500m,mode=700 disk $cache"
  on rig2 sh -c "cp -a /root/cache/. $cache && systemctl start hashfleet-agent"
  wait_for "rig2 to mine from its small disk" mines_with rig2 good1

  upgrade rig2 &
  command=$!
  wait_for "the download to begin" on rig2 sh -c "ls $cache/hashfleet/upgrades/*/*/archive.tar.gz"
  on rig2 sh -c "cat /dev/zero >$cache/filler" 2>/dev/null || true
  expect "a disk that fills while unpacking fails the upgrade" not wait $command
  expect "the cause is given" said "No space left"
  expect "rig2 still mines" mines_with rig2 good1
  expect "a disk that is already full is refused" not upgrade rig2
  expect "the cause is given" said "disk is too full"
  on rig2 rm $cache/filler

  upgrade rig2 --to hangs --within 30s &
  command=$!
  wait_for "the trial to begin" on rig2 pgrep --full '^sleep 600'
  on rig2 sh -c "cat /dev/zero >$cache/filler" 2>/dev/null || true
  expect "a bad build on a full disk fails" not wait $command
  wait_for "rig2 to go back on a full disk" mines_with rig2 good1
  on rig2 rm $cache/filler
}

install_over_an_upgrade() {
  local flags=(--coordinator 192.0.2.10 --token-file /etc/hashfleet/agent/token-file --devices cpu) installed
  installed=$(on rig1 hashfleet --version)
  on rig1 hashfleet service install agent "${flags[@]}" --allow-upgrades --allow-tuning
  wait_for "root to run the installed build, not the user's upgrade" mines_with rig1 "${installed#*+}"
  on rig1 hashfleet service install agent "${flags[@]}" --allow-upgrades
  wait_for "the user to run its upgrade again" mines_with rig1 good1

  paste_on rig1 "$(ctl agents invite --devices cpu --allow-upgrades)"
  wait_for "a newly installed build to win over the upgrade" mines_with rig1 good2
  on rig1 hashfleet service install agent "${flags[@]}"
  wait_for "rig1 to mine again" mines_with rig1 good2
  expect "a rig without --allow-upgrades is left out" not upgrade rig1 --to good1
  expect "the cause is given" said "not started with --allow-upgrades"
}

check_upgrades() {
  [[ -d $scratch/hub ]] || check_joining
  upgrade_well
  upgrade_badly
  cut_power_midway
  fill_disk_midway
  install_over_an_upgrade
}
