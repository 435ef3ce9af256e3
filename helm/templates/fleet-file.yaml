{{- if and .Values.coordinator.enabled .Values.fleet }}
# A Secret, because a fleet file may hold pool passwords.
apiVersion: v1
kind: Secret
metadata:
  {{- include "hashfleet.metadata" (list . "coordinator" "fleet") | nindent 2 }}
data:
  fleet.yaml: {{ include "hashfleet.fleetFile" . | b64enc | quote }}
{{- end }}
