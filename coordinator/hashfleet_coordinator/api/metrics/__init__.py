"""The coordinator's Prometheus metrics."""
