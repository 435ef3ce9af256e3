#!/usr/bin/env bash
# Mines what mmpOS says with --coin, --pool, --user and --password. Other flags go to hashfleet as they are.
home=$(dirname "$(readlink -f "$0")")
exec "$home/python/python" -m hashfleet.custom_miner.launch mmpos "$home/bin/hashfleet" "$@"
