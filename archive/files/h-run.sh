#!/usr/bin/env bash
# Mines the flight sheet that h-config.sh saved. Hive OS runs this, and stops it with Ctrl-C.
home=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=archive/files/h-manifest.conf
. "$home/h-manifest.conf"

mkdir -p "$(dirname "$CUSTOM_LOG_BASENAME")"
# Ctrl-C reaches tee too, which must stay until the miner has sent its last shares and said so.
exec > >(exec tee --append --ignore-interrupts --output-error=warn "$CUSTOM_LOG_BASENAME.log") 2>&1

# shellcheck source=/dev/null
. "$CUSTOM_CONFIG_FILENAME" || { echo "error: no flight sheet was saved; run: miner restart"; exit 1; }
exec "$home/python/python" -m hashfleet.custom_miner.launch hive "$home/bin/hashfleet"
