"""Proof-of-work algorithms: plain references, verifiers and device kernels."""
