{{- if .Values.coordinator.enabled }}
{{- $service := .Values.coordinator.service }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hashfleet.metadata" (list . "coordinator" "coordinator") | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy }}
  {{- end }}
  selector: {{- include "hashfleet.selector" (list . "coordinator") | nindent 4 }}
  ports:
    # A service mesh must pass the TLS through, since agents trust only the fleet's CA.
    - {name: grpc, port: {{ $service.port }}, targetPort: grpc, appProtocol: tcp}
---
# Headless, because each coordinator reports only its own agents and so all must be scraped.
apiVersion: v1
kind: Service
metadata:
  {{- include "hashfleet.metadata" (list . "metrics" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "hashfleet.selector" (list . "coordinator") | nindent 4 }}
  ports:
    - {name: metrics, port: 9433, targetPort: metrics}
{{- end }}
