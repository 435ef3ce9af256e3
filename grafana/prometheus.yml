global:
  scrape_interval: 15s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: hashfleet
    static_configs:
      # Each coordinator's --metrics-listen.
      - targets: ["127.0.0.1:9433"]
