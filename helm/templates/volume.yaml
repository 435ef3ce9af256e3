{{- $coordinator := .Values.coordinator }}
{{- if and $coordinator.enabled (not $coordinator.postgresql.existingSecret) (not $coordinator.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "hashfleet.metadata" (list . "coordinator" "state") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $coordinator.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ $coordinator.persistence.size }}
{{- end }}
