# shellcheck shell=bash
# Invitations: two rigs go from a pasted line to accepted shares, one with curl and one with wget. This story also
# tries a wrong SHA-256, a rig with no card and a withdrawn invitation. The upgrades story goes on from here.

ctl() { on hub coordinatorctl "$@"; }
has_share_from() { ctl shares --agent "$1" --format csv | grep -q ,accepted,; }

# paste_on HOST LINE: runs a line in a shell on that host, and keeps what it printed for `said`.
paste_on() { on "$1" bash -c "$2" </dev/null 2>&1 | tee "${scratch:?}/said"; }
said() { grep -q -- "$1" "$scratch/said"; }

start_hub() {
  start_host hub 10
  on hub tar -xz -C /root <"${archive:?}"
  on hub sh -c 'echo "profiles: {default: {duty_cycle_percent: 10}}" >/root/fleet.yaml'
  on hub /root/hashfleet/bin/hashfleet service install coordinator --config /root/fleet.yaml --algorithm decred
  wait_for "the coordinator" ctl pools
  expect "invite refuses while the coordinator is on loopback" not paste_on hub "coordinatorctl agents invite"
  expect "it says which flag is missing" said "--listen 0.0.0.0:7433"
  on hub hashfleet service install coordinator --config /root/fleet.yaml --algorithm decred --listen 0.0.0.0:7433
  wait_for "the coordinator" ctl pools
}

# join_and_time HOST LINE
join_and_time() {
  local began=$SECONDS
  paste_on "$1" "$2"
  expect "the line ends by saying what mines" said "cpu .* mining"
  wait_for "a share from $1" has_share_from "$1"
  echo "$1 went from the pasted line to an accepted share in $((SECONDS - began)) s"
}

check_joining() {
  local line
  start_hub
  start_host rig1 11
  start_host rig2 12
  # The second rig has only wget.
  on rig2 rm /usr/bin/curl
  expect "no download port is open before an invitation" not on rig1 curl -s http://192.0.2.10:7434/

  line=$(ctl agents invite --devices cpu --label "site=Ann's garage" --allow-upgrades)
  expect "a line with another SHA-256 runs nothing" not paste_on rig1 "${line/grep -q ?/grep -q x}"
  expect "nothing was installed by it" not on rig1 test -e /usr/local/lib/hashfleet
  expect "a download needs the invitation's key" not on rig1 curl -fs http://192.0.2.10:7434/join/0.0
  join_and_time rig1 "$line"
  join_and_time rig2 "$(ctl agents invite --devices cpu --allow-upgrades --allow-tuning)"
  expect "the label arrived" grep -q "Ann's garage" <(ctl agents rig1)
  expect "rig1 does not run as root" on rig1 pgrep --uid hashfleet-agent --full 'service run agent'
  expect "the tuning rig runs as root" on rig2 pgrep --uid root --full 'service run agent'
  expect "no download is left" test -z "$(on rig1 find /usr/local/lib -maxdepth 1 -name '*-join.*')"

  start_host rig3 13
  expect "a rig with no card fails the line" not paste_on rig3 "$(ctl agents invite)"
  expect "the rig is told why" said "hashfleet doctor"
  wait_for "rig3 to enrol" ctl agents rig3
  cut_power rig3
  wait_for "the coordinator to miss rig3" ctl agents forget rig3

  ctl tokens list --format csv | grep -o '^invite-[0-9a-f]*' | while read -r name; do ctl tokens revoke "$name"; done
  expect "a withdrawn invitation is refused" not paste_on rig2 "$line"
  expect "the rig is told why" said "has expired"
  wait_for "the download port to close" not on rig1 curl -s http://192.0.2.10:7434/
}
