{{- if and .Values.coordinator.enabled .Values.coordinator.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hashfleet.metadata" (list . "coordinator" "coordinator") | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.coordinator.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hashfleet.selector" (list . "coordinator") | nindent 6 }}
{{- end }}
