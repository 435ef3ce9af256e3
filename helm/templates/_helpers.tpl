{{/* The start of every object's name. The longest suffix still fits a Service's 63 characters. */}}
{{- define "hashfleet.name" -}}
{{- $name := ternary .Release.Name (printf "%s-hashfleet" .Release.Name) (contains "hashfleet" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 50 -}}
{{- printf "%s-%s" (trunc 43 $name) (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* This and the next two take (list ROOT COMPONENT). */}}
{{- define "hashfleet.selector" -}}
app.kubernetes.io/name: hashfleet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "hashfleet.labels" -}}
{{- $root := first . -}}
{{ include "hashfleet.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "hashfleet.podSettings" -}}
{{- $root := first . -}}
automountServiceAccountToken: false
{{- /* Their variables would start with HASHFLEET_, as those of our flags do. */}}
enableServiceLinks: false
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (get $root.Values (last .)) "priorityClassName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list ROOT COMPONENT NAME-SUFFIX), and optionally more labels. */}}
{{- define "hashfleet.metadata" -}}
{{- $root := first . -}}
name: {{ include "hashfleet.name" $root }}-{{ index . 2 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- $labels := include "hashfleet.labels" (slice . 0 2) | fromYaml }}
  {{- range slice . 3 }}{{ $labels = merge $labels (. | default dict) }}{{ end }}
  {{- toYaml $labels | nindent 2 }}
{{- end -}}

{{- define "hashfleet.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* The image's user and group. */}}
{{- define "hashfleet.userId" -}}17433{{- end -}}

{{- define "hashfleet.unprivilegedPod" -}}
runAsNonRoot: true
runAsUser: {{ include "hashfleet.userId" . }}
runAsGroup: {{ include "hashfleet.userId" . }}
fsGroup: {{ include "hashfleet.userId" . }}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "hashfleet.unprivilegedContainer" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{/* Always a folder of this release's own, because all that is in it changes hands. */}}
{{- define "hashfleet.agentFolder" -}}
{{ printf "%s/%s/%s" .Values.agent.state.hostPath .Release.Namespace .Release.Name | clean }}
{{- end -}}

{{/* A volume belongs to no namespace and its path cannot change, so the path is part of its name. */}}
{{- define "hashfleet.agentVolume" -}}
{{ include "hashfleet.name" . }}-agent-{{ include "hashfleet.agentFolder" . | sha256sum | trunc 6 }}
{{- end -}}

{{/* Empty when the coordinator keeps its credentials only in its database. */}}
{{- define "hashfleet.credentialsSecret" -}}
{{- if .Values.credentials.existingSecret -}}
{{ .Values.credentials.existingSecret }}
{{- else if and .Values.credentials.create .Values.coordinator.enabled -}}
{{ include "hashfleet.name" . }}-credentials
{{- end -}}
{{- end -}}

{{/* A new token for a CA given as PEM, in the format of hashfleet_proto.tokens. */}}
{{- define "hashfleet.newToken" -}}
{{- $ca := regexReplaceAll "-----[A-Z ]+-----|[\\s=]" . "" | replace "+" "-" | replace "/" "_" -}}
hf1.{{ randBytes 32 | sha256sum | trunc 16 }}.{{ randBytes 32 | sha256sum }}.{{ $ca }}
{{- end -}}

{{- define "hashfleet.fleetFile" -}}
{{- if kindIs "string" .Values.fleet }}{{ .Values.fleet }}{{ else }}{{ toYaml .Values.fleet }}{{ end -}}
{{- end -}}
