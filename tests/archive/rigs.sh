# shellcheck shell=bash
# Looking after a rig: the archive as Hive's custom miner, then a sandboxed service that a desktop's user pauses,
# and that reboots its host once for a lost card.

as_user() { on "$1" setpriv --reuid "$2" --regid "$2" --clear-groups "${@:3}"; }
status_has() { on "$1" hashfleet status | grep -q "$2"; }
hive_has_a_share() { on "$1" bash -c ". $2/h-stats.sh; echo \$stats" | grep -q '"ar": \[[1-9]'; }

check_rigs() {
  local miner=/hive/miners/custom/hashfleet state=/var/lib/hashfleet hive
  start_host desk 8
  on desk mkdir -p ${miner%/*}
  on desk tar -xz -C ${miner%/*} <"${archive:?}"
  expect "the manifests name the build" not on desk grep -q @VERSION@ $miner/{h-manifest,mmp-external}.conf

  on desk bash -c "CUSTOM_URL=practice:// CUSTOM_ALGO=decred CUSTOM_USER_CONFIG='--devices cpu'
    . $miner/h-config.sh && cd $miner && ./h-run.sh" >/dev/null &
  hive=$!
  wait_for "Hive to be told of a share" hive_has_a_share desk $miner
  on desk $miner/mmp-stats.sh 1 miner.log
  on desk pkill --oldest --full 'python -m hashfleet up'
  expect "the custom miner stops cleanly" wait $hive

  # shellcheck disable=SC2016
  on desk $miner/bin/hashfleet service install up --algorithm decred --devices all,cpu \
    --on-card-lost 'echo $HASHFLEET_LOST_CARDS >>/root/lost; systemctl reboot'
  on desk hashfleet status --wait 2m --check
  on desk systemctl stop hashfleet-up
  # The agent remembers a card that this host lacks, and so takes it for lost.
  on desk tee $state/known-cards.json >/dev/null <<'END'
{"selection": ["all", "cpu"], "cards": [{"address": "0000:01:00.0", "uuid": "", "model": "Lost", "vendor": "nvidia",
  "driver": "", "memory_bytes": 0, "backends": ["cuda"], "backend_reason": ""}]}
END
  on desk systemctl start hashfleet-up
  wait_for "the agent" status_has desk missing
  expect "a person can pause the service" as_user desk 1000 hashfleet pause
  wait_for "the fleet to say why" on desk sh -c 'coordinatorctl devices | grep "paused on the rig by user 1000"'
  expect "another service can read the status" as_user desk 33 hashfleet status
  expect "another service cannot resume" not as_user desk 33 hashfleet resume
  expect "another person cannot end that pause" not as_user desk 1001 hashfleet resume
  expect "only root and the service can ask for a reboot" \
    test "$(on desk stat -c '%U %G %a' /run/hashfleet-up-card-lost.socket)" = "root hashfleet 660"
  as_user desk 1000 hashfleet resume

  wait_for "the host to reboot itself" has_gone_down desk
  cut_power desk
  start_host desk 8
  wait_for "the agent to give up on the card" on desk sh -c 'coordinatorctl agents logs desk | grep "needs a repair"'
  expect "the command ran once, for that card" test "$(on desk cat /root/lost)" = 0000:01:00.0
  wait_for "the other device to mine" status_has desk 'cpu .* mining'

  on desk hashfleet service uninstall up --purge
  expect "no unit is left" test -z "$(on desk find /etc/systemd /run -name '*card-lost*')"
  cut_power desk
}
