# shellcheck shell=bash
# `hashfleet service`, on one host: install, install again, reboot and uninstall.

has_accepted_share() { on "$1" coordinatorctl shares --format csv | grep -q ,accepted,; }
is_mining() { on "$1" coordinatorctl status --check; }

check_services() {
  local hashfleet=/root/hashfleet/bin/hashfleet before
  start_host solo 9
  expect "the host has no Python and no compiler" not on solo bash -c 'command -v python3 || command -v cc'
  on solo tar -xz -C /root <"${archive:?}"
  on solo sh -c 'echo "profiles: {default: {duty_cycle_percent: 25}}" >/root/fleet.yaml'
  before=$(on solo find /etc/systemd /usr/local /var/cache -not -type d)

  on solo $hashfleet service install up --config /root/fleet.yaml --algorithm decred --devices cpu
  wait_for "an accepted share" has_accepted_share solo
  expect "the service does not run as root" on solo pgrep --uid hashfleet --full 'service run up'
  expect "a bad flag is refused" not on solo hashfleet service install up --algorithm nonsense
  on solo hashfleet service install up
  expect "installing again keeps the flags" on solo grep -q decred /etc/hashfleet/up/flags

  on solo hashfleet service install up --algorithm decred --devices cpu --allow-tuning
  cut_power solo
  start_host solo 9
  wait_for "mining after a power cut" is_mining solo
  expect "a tuning service runs as root" on solo pgrep --uid root --full 'service run up'

  on solo hashfleet service uninstall up
  expect "no file is left" test "$before" = "$(on solo find /etc/systemd /usr/local /var/cache -not -type d)"
  expect "no settings are left" not on solo test -e /etc/hashfleet
  expect "no user is left" not on solo getent passwd hashfleet
  expect "the history is kept" on solo test -s /var/lib/hashfleet/history.db
  on solo $hashfleet service install coordinator
  wait_for "a coordinator to take that history over" has_accepted_share solo
  on solo hashfleet service uninstall coordinator --purge
  expect "--purge deletes the history" not on solo test -e /var/lib/hashfleet
  cut_power solo
}
