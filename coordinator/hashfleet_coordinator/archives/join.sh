# shellcheck shell=sh disable=SC2154
# Joins this host to a Hashfleet fleet. An invitation's line runs this as root, once it has checked its SHA-256.
#
# The coordinator puts these before it:
#   url                  where the archives are
#   archives             one line for each: KIND NAME SHA256 PARTS MEGABYTES_NEEDED
#   token_id, token_ca   the join token, but for its secret, which comes on standard input
#   "$@"                 the agent's flags
set -eu
umask 022

builds=/usr/local/lib/hashfleet

fail() {
  echo "error: $*" >&2
  exit 1
}

check_host() {
  [ "$(id -u)" = 0 ] || fail "this needs root; run sudo -i, and paste the line again"
  [ "$(uname -m)" = x86_64 ] || fail "the archives are for x86-64; on this host, install Hashfleet with pip"
  [ -d /run/systemd/system ] || fail "this host does not run systemd; unpack an archive and run: hashfleet agent"
}

# Prints the kinds of archive that can work on this host, the best first.
suitable_kinds() {
  # CUDA 13 needs driver 580, and cards of compute capability 7.5 or later.
  driver=$(timeout 20 nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | lowest_number)
  oldest_card=$(timeout 20 nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    tr -d . | lowest_number)
  if [ -z "$driver" ]; then
    echo plain cuda cuda12
  elif [ "$driver" -ge 580 ] && [ "${oldest_card:-75}" -ge 75 ]; then
    echo cuda cuda12 plain
  elif [ "$driver" -ge 525 ]; then
    echo cuda12 plain cuda
  else
    echo plain cuda12 cuda
  fi
}

lowest_number() { sed -n 's/^\([0-9][0-9]*\).*/\1/p' | sort -n | head -n 1; }

choose_archive() {
  kinds=$(suitable_kinds)
  for kind in $kinds; do
    entry=$(echo "$archives" | grep "^$kind ") && break
  done
  read -r kind name sha256 parts needed_mb <<END
$entry
END
  best=${kinds%% *}
  if [ "$best" != plain ] && [ "$kind" != "$best" ] && [ "$kind" != cuda12 ]; then
    echo "note: this rig's cards and driver need a $best archive for CUDA, and the coordinator has none."
    echo "      They will use OpenCL, which is slower. To change that, add one and paste a new invitation."
  fi
}

fetch() {
  if command -v curl >/dev/null; then
    curl -gfsS -m 70 -o "$2" "$1"
  else
    wget -q -T 70 -O "$2" "$1"
  fi
}

download() {
  free_mb=$(df -Pm "$work" | { read -r _ && read -r _ _ _ free _ && echo "$free"; })
  [ "$free_mb" -ge "$needed_mb" ] || fail "this needs $needed_mb MB free under $builds, which has $free_mb MB"
  echo "Fetching hashfleet-$name from the coordinator."
  part=0 failures=0
  while [ $part -lt "$parts" ]; do
    if fetch "$url/$sha256/$part" "$work/part"; then
      cat "$work/part" >>"$work/archive"
      part=$((part + 1)) failures=0
    else
      failures=$((failures + 1))
      [ $failures -lt 5 ] || fail "the download failed; if the invitation or its archive is gone, make a new one"
      sleep 2
    fi
  done
  [ "$(sha256sum <"$work/archive")" = "$sha256  -" ] ||
    fail "the download is not the archive that the invitation names, so nothing was installed"
}

unpack() {
  tar -xzof "$work/archive" -C "$work" || fail "the archive could not be unpacked; is the disk full?"
  rm "$work/archive"
  chmod -R u=rwX,go=rX "$work/hashfleet"
  hashfleet=$work/hashfleet/bin/hashfleet
  "$hashfleet" --version >/dev/null || fail "the archive does not run here; it needs glibc 2.31 or later"
  # Moving it into place saves the time and the room of the copy that `service install` would make.
  if [ ! -e "$builds/$name" ]; then
    sync -f "$work"
    mkdir -p "$builds"
    mv "$work/hashfleet" "$builds/$name"
    hashfleet=$builds/$name/bin/hashfleet
  fi
}

report() {
  echo "Waiting for the cards to start."
  if ! "$hashfleet" status --wait 3m --check; then
    # An agent that the coordinator refuses keeps restarting, and only its log says why.
    echo "The service is installed, and keeps trying. Its log ends:" >&2
    journalctl --unit hashfleet-agent --lines 10 --output cat --no-pager >&2
    exit 1
  fi
  echo "This rig has joined the fleet, and starts mining whenever it boots."
}

read -r token_secret
check_host
choose_archive
mkdir -p "${builds%/*}"
work=$(mktemp -d "$builds-join.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
download
unpack
echo "Installing the service."
echo "hf1.$token_id.$token_secret.$token_ca" >"$work/join-token"
"$hashfleet" service install agent --token-file "$work/join-token" "$@" >/dev/null
report
