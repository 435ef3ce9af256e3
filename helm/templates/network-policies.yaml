{{- $policy := .Values.networkPolicy }}
{{- $coordinators := dict "podSelector" (dict "matchLabels" (include "hashfleet.selector" (list . "coordinator") | fromYaml)) }}
{{- $agents := dict "podSelector" (dict "matchLabels" (include "hashfleet.selector" (list . "agent") | fromYaml)) }}
{{- if and $policy.enabled .Values.coordinator.enabled }}
---
# Egress stays open, since pools and the database may be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hashfleet.metadata" (list . "coordinator" "coordinator") | nindent 2 }}
spec:
  {{- toYaml $coordinators | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7433}]
      {{- if or $policy.grpcFrom (eq .Values.coordinator.service.type "ClusterIP") }}
      # Coordinators call each other to answer for the whole fleet.
      from: {{- concat (list $agents $coordinators) $policy.grpcFrom | toYaml | nindent 8 }}
      {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: 9433}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- if and $policy.enabled .Values.agent.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hashfleet.metadata" (list . "agent" "agent") | nindent 2 }}
spec:
  {{- toYaml $agents | nindent 2 }}
  {{- if .Values.agent.coordinator }}
  policyTypes: [Ingress]
  {{- else }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 7433}]
      to: {{- list $coordinators | toYaml | nindent 8 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- with $policy.agentsTo }}
    - to: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- end }}
{{- end }}
