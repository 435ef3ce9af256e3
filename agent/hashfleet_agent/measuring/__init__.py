"""Benches, trials and tunes: timed runs on made-up work, with every hit checked on the CPU."""
