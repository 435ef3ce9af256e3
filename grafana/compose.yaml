# Prometheus, Alertmanager and Grafana beside a coordinator on this Linux host. See docs/metrics.md.
name: hashfleet

# The host's network, because a coordinator serves its metrics on loopback. So does each of these.
x-service: &service
  network_mode: host
  restart: unless-stopped

services:
  prometheus:
    <<: *service
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=35d
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro,z
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro,z
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: docker.io/prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro,z
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: docker.io/grafana/grafana:12.2.0
    environment:
      GF_SERVER_HTTP_ADDR: ${GRAFANA_ADDRESS:-127.0.0.1}
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the admin user of Grafana}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    volumes:
      - ./provisioning:/etc/grafana/provisioning:ro,z
      - ./dashboards:/etc/grafana/dashboards:ro,z
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  alertmanager:
  grafana:
