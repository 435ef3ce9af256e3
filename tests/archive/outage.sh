# shellcheck shell=bash
# A coordinator and an agent as two services of one host. The agent mines alone while the coordinator is stopped,
# and the coordinator sends a message when the agent is. Both work from inside their sandboxes.

servers_got() { grep -q -- "$1" "${scratch:?}/servers.log"; }
accepted_shares() { grep -c '^share: accepted' "$scratch/servers.log" || true; }
has_more_shares_than() { (($(accepted_shares) > $1)); }
pair_status_has() { on pair hashfleet status | grep -q "$1"; }
pair_has_event() { on pair coordinatorctl events --kind "$1" --format csv | grep -q ",$1,"; }

check_outage() {
  start_host pair 7
  beside pair .venv/bin/python -m tests.archive.loopback_servers "$scratch/pair/root" >"$scratch/servers.log"
  on pair tar -xz -C /root <"${archive:?}"
  wait_for "the mock pool" servers_got listening
  on pair /root/hashfleet/bin/hashfleet service install coordinator --config /root/fleet.yaml
  wait_for "the coordinator" on pair coordinatorctl pools
  on pair hashfleet service install agent --coordinator 127.0.0.1 --token-file /var/lib/hashfleet/join-token \
    --devices cpu --direct-fallback-after 10s
  wait_for "a share at the pool" has_more_shares_than 0

  on pair systemctl stop hashfleet-coordinator
  wait_for "the rig to mine alone" pair_status_has "mining alone"
  wait_for "a share from the rig itself" has_more_shares_than "$(accepted_shares)"
  on pair systemctl restart hashfleet-agent
  wait_for "the rig to mine alone after a restart" pair_status_has "mining alone"
  wait_for "another share from the rig itself" has_more_shares_than "$(accepted_shares)"
  on pair systemctl start hashfleet-coordinator
  wait_for "the coordinator to hear of the outage" pair_has_event mined-alone

  expect "a test message is delivered" on pair coordinatorctl notify test
  on pair hashfleet service uninstall agent
  wait_for "a message about the lost rig" servers_got '^message: .*agent-down'
  expect "the coordinator outlives the agent's service" on pair coordinatorctl pools
  cut_power pair
}
