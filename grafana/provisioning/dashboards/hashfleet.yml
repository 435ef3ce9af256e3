apiVersion: 1
providers:
  - name: Hashfleet
    folder: Hashfleet
    type: file
    options:
      path: /etc/grafana/dashboards
