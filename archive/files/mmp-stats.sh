#!/usr/bin/env bash
# Prints each card's rate and shares for mmpOS. Its arguments, a count of cards and a log file, are not needed.
exec "$(dirname "$(readlink -f "$0")")/python/python" -m hashfleet.custom_miner.stats mmpos
