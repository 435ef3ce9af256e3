"""Builds grafana/dashboards/. From the repository's root, run `python -m grafana.generator`."""
