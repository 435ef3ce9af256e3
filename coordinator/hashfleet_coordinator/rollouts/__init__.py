"""Canary rollouts: trying a change on a few devices, judging it, and promoting it or rolling it back."""
