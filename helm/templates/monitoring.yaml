{{- /* The chart's grafana/ folder links to the repository's. */}}
{{- $monitoring := .Values.monitoring }}
{{- if and (or $monitoring.prometheusRule.enabled $monitoring.dashboards.enabled) (not (.Files.Glob "grafana/dashboards/*")) }}
{{- fail "this copy of the chart has no dashboards or alerts; use a clone that keeps symbolic links, or `helm package` of one" }}
{{- end }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "hashfleet.metadata" (list . "metrics" "metrics" $monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "hashfleet.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ $monitoring.serviceMonitor.interval }}}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "hashfleet.metadata" (list . "metrics" "alerts" $monitoring.prometheusRule.labels) | nindent 2 }}
spec: {{- .Files.Get "grafana/alerts.yml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "grafana/dashboards/*.json" }}
{{- $suffix := printf "dashboard-%s" (base $path | trimSuffix ".json" | replace "_" "-") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hashfleet.metadata" (list $ "metrics" $suffix $monitoring.dashboards.labels) | nindent 2 }}
data:
  {{- /* Grafana's sidecar puts every ConfigMap's files in one folder. */}}
  hashfleet-{{ base $path | trimPrefix "hashfleet-" }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
