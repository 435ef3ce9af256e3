#!/usr/bin/env bash
# Sets khs and stats. Hive's agent sources this, so it must not exit or set anything else.
# shellcheck disable=SC2034
{ read -r khs && read -r stats; } < <(
  timeout 8 "$(dirname "${BASH_SOURCE[0]}")/python/python" -m hashfleet.custom_miner.stats hive
) || { khs=0 stats=null; }
