"""Hashfleet as a custom miner in Hive OS and mmpOS. The scripts at the top of the archive call this."""
