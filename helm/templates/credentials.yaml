{{- $name := include "hashfleet.credentialsSecret" . }}
{{- if and $name (not .Values.credentials.existingSecret) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "hashfleet.metadata" (list . "coordinator" "credentials") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
# A tool that renders the chart without looking at the cluster then fails, instead of locking the fleet out.
immutable: true
data:
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- /* Every token carries the CA, so it is made to last 100 years. */}}
  {{- $ca := genCAWithKey "Hashfleet CA" 36525 (genPrivateKey "ecdsa") }}
  ca.crt: {{ b64enc $ca.Cert }}
  ca.key: {{ b64enc $ca.Key }}
  join-token: {{ include "hashfleet.newToken" $ca.Cert | b64enc }}
  admin-token: {{ include "hashfleet.newToken" $ca.Cert | b64enc }}
  {{- end }}
{{- end }}
