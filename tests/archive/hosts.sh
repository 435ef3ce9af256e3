# shellcheck shell=bash
# Test hosts: containers of Debian 11, each with its own systemd and its own address on a private bridge. They
# have no Python, no compiler and no route to anywhere else. scripts/check-archive sources this.

: "${scratch:?the caller makes a scratch folder}"
network=hashfleet-check-$$
declare -A container_pid init_pid
beside_pids=()

run_debootstrap() {
  debootstrap --variant=minbase "$@" >"$scratch/debootstrap.log" || { tail "$scratch/debootstrap.log" >&2 && return 1; }
}

# make_root SUITE FOLDER PACKAGES: installs Debian with systemd in a folder, unless that folder exists.
make_root() {
  [[ -d $2 ]] || run_debootstrap --include="systemd,systemd-sysv,dbus,procps,ca-certificates,$3" "$1" "$2"
}

make_base() {
  # A root that was made earlier can be named, since making one takes a minute.
  base=${HASHFLEET_CHECK_BASE:-$scratch/base}
  make_root bullseye "$base" curl,wget,iproute2
  ip netns add "$network"
  ip -n "$network" link add bridge type bridge
  ip -n "$network" link set bridge up
}

# start_host NAME NUMBER: boots a host at 192.0.2.NUMBER. A host that was started before keeps its disk.
start_host() {
  local name=$1 number=$2
  if [[ ! -d $scratch/$name ]]; then
    cp -a "$base" "$scratch/$name"
    echo "$name" >"$scratch/$name/etc/hostname"
    ip netns add "$network-$name"
    ip -n "$network" link add "port$number" type veth peer name eth0 netns "$network-$name"
    ip -n "$network" link set "port$number" master bridge up
    ip -n "$network-$name" address add "192.0.2.$number/24" dev eth0
    ip -n "$network-$name" link set eth0 up
    ip -n "$network-$name" link set lo up
  fi
  # Each container needs a control group of its own, or their systemds would stop each other's services.
  mkdir -p "$(cgroup_of "$name")"
  (
    echo $BASHPID >"$(cgroup_of "$name")/cgroup.procs"
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=$is_unified exec systemd-nspawn --quiet --boot --register=no --keep-unit \
      --console=passive --link-journal=no --machine "$network-$name" --hostname "$name" \
      --directory "$scratch/$name" --network-namespace-path "/run/netns/$network-$name"
  ) >>"$scratch/$name.console" 2>&1 &
  container_pid[$name]=$!
  wait_for "$name to boot" has_booted "$name"
}

if [[ -d /sys/fs/cgroup/systemd ]]; then
  is_unified=0 cgroup_root=/sys/fs/cgroup/systemd
else
  is_unified=1 cgroup_root=/sys/fs/cgroup
fi

cgroup_of() { echo "$cgroup_root/$network-$1"; }

has_booted() {
  init_pid[$1]=$(pgrep --parent "${container_pid[$1]}" --exact systemd) &&
    [[ $(on "$1" systemctl is-system-running) == @(running|degraded) ]]
}

# on NAME COMMAND...: runs a command as root on that host, and kills it and its children after 15 minutes.
# nsenter must not fork, so timeout does. A host that shuts down stops all its processes for a moment, and an
# nsenter that saw its child stop would stop itself too, with nothing to wake it.
on() {
  nsenter --all --no-fork --target "${init_pid[$1]}" \
    env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    timeout --verbose --signal KILL 15m "${@:2}"
}

has_gone_down() { ! kill -0 "${container_pid[$1]}"; }

# beside NAME COMMAND...: starts a program of this machine on that host's network. It runs until the check ends.
beside() {
  ip netns exec "$network-$1" "${@:2}" &
  beside_pids+=($!)
}

# cut_power NAME: kills every process of a host at once.
cut_power() {
  kill -KILL "${init_pid[$1]}" 2>/dev/null || true
  wait "${container_pid[$1]}" || true
  unset "init_pid[$1]"
}

remove_hosts() {
  local name
  ((${#beside_pids[@]} == 0)) || kill "${beside_pids[@]}"
  for name in "${!container_pid[@]}"; do
    if [[ -v init_pid[$name] ]]; then cut_power "$name"; else kill "${container_pid[$name]}" 2>/dev/null; fi
    ip netns delete "$network-$name"
    rm -rf "/run/systemd/nspawn/propagate/$network-$name"
    find /sys/fs/cgroup -depth -type d -path "*/$network-$name*" -delete
  done
  ip netns delete "$network"
}

# wait_for WHAT COMMAND...: repeats a command until it succeeds. No attempt begins after five minutes.
wait_for() {
  local deadline=$((SECONDS + 300))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "error: gave up waiting for $1" >&2 && return 1; }
    sleep 0.5
  done
  echo "ok: waited for $1"
}

# expect WHAT COMMAND...: fails the check unless the command succeeds.
expect() {
  "${@:2}" || { echo "error: expected that $1" >&2 && return 1; }
  echo "ok: $1"
}

# not COMMAND...: succeeds if the command fails by itself. One that is missing, hangs or is killed does not count.
not() {
  local status=0
  "$@" || status=$?
  ((status > 0 && status < 124))
}
