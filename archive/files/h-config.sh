#!/usr/bin/env bash
# Saves the flight sheet for h-run.sh. Hive OS sources this before each start, so it runs in a subshell.
(
  # shellcheck source=archive/files/h-manifest.conf
  . "$(dirname "${BASH_SOURCE[0]}")/h-manifest.conf"
  umask 077
  # If the new sheet cannot be saved, the miner must fail to start, and not mine the earlier one.
  rm -f "$CUSTOM_CONFIG_FILENAME"
  mkdir -p "$(dirname "$CUSTOM_CONFIG_FILENAME")"
  for name in CUSTOM_URL CUSTOM_TEMPLATE CUSTOM_PASS CUSTOM_ALGO CUSTOM_USER_CONFIG WORKER_NAME; do
    printf 'export %s=%q\n' "$name" "${!name:-}" || exit
  done >"$CUSTOM_CONFIG_FILENAME.new" && mv "$CUSTOM_CONFIG_FILENAME.new" "$CUSTOM_CONFIG_FILENAME"
)
