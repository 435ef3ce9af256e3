{{- if .Values.coordinator.enabled }}
{{- $coordinator := .Values.coordinator }}
{{- $component := list . "coordinator" }}
{{- $name := include "hashfleet.name" . }}
{{- $credentials := include "hashfleet.credentialsSecret" . }}
{{- $postgresql := $coordinator.postgresql.existingSecret }}
{{- $anyAddress := ternary "[::]" "0.0.0.0" $coordinator.ipv6 }}
{{- if and (gt (int $coordinator.replicas) 1) (not $postgresql) }}
{{- fail "several coordinators cannot share SQLite; set coordinator.postgresql.existingSecret, or coordinator.replicas=1" }}
{{- end }}
{{- if and .Values.fleetSecrets (not .Values.fleet) }}
{{- fail "fleetSecrets is set, but there is no fleet file to read them; set fleet too" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hashfleet.metadata" (list . "coordinator" "coordinator") | nindent 2 }}
spec:
  replicas: {{ $coordinator.replicas }}
  strategy:
    {{- if $postgresql }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "hashfleet.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "hashfleet.selector" $component | fromYaml) $coordinator.podLabels | toYaml | nindent 8 }}
      {{- /* The fleet file is read at start, so a change must replace the pod. */}}
      {{- $checksum := dict "checksum/fleet" (include "hashfleet.fleetFile" . | sha256sum) }}
      annotations: {{- merge $checksum $coordinator.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "hashfleet.podSettings" $component | nindent 6 }}
      securityContext:
        {{- include "hashfleet.unprivilegedPod" . | nindent 8 }}
        fsGroupChangePolicy: OnRootMismatch
      {{- if $postgresql }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "hashfleet.selector" $component | nindent 14 }}
      {{- end }}
      containers:
        - name: coordinator
          {{- include "hashfleet.image" . | nindent 10 }}
          command: [hashfleet, coordinator]
          args:
            - --listen={{ $anyAddress }}:7433
            - --metrics-listen={{ $anyAddress }}:9433
            - --advertise={{ ternary "[$(POD_IP)]" "$(POD_IP)" $coordinator.ipv6 }}:7433
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            {{- if $credentials }}
            - --credentials-dir=/etc/hashfleet/credentials
            {{- end }}
            {{- if .Values.fleet }}
            - --config=/etc/hashfleet/fleet/fleet.yaml
            {{- end }}
            {{- range $coordinator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # A variable, so that coordinatorctl needs no flags inside the pod.
            - name: HASHFLEET_STATE_DIR
              value: /var/lib/hashfleet
            {{- if $postgresql }}
            - name: HASHFLEET_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote $postgresql }}, key: {{ quote $coordinator.postgresql.key }}}
            {{- end }}
            {{- with $coordinator.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7433}
            - {name: metrics, containerPort: 9433}
          # The kubelet's gRPC probe cannot speak TLS. Starting may include a backup and a migration.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext: {{- include "hashfleet.unprivilegedContainer" . | nindent 12 }}
          resources: {{- toYaml $coordinator.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /var/lib/hashfleet}
            - {name: tmp, mountPath: /tmp}
            {{- if $credentials }}
            - {name: credentials, mountPath: /etc/hashfleet/credentials, readOnly: true}
            {{- end }}
            {{- if .Values.fleet }}
            - {name: fleet, mountPath: /etc/hashfleet/fleet, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          {{- if $postgresql }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ $coordinator.persistence.existingClaim | default (printf "%s-state" $name) | quote }}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if $credentials }}
        - name: credentials
          secret: {secretName: {{ quote $credentials }}, defaultMode: 0440}
        {{- end }}
        {{- if .Values.fleet }}
        - name: fleet
          projected:
            defaultMode: 0440
            sources:
              {{- range append .Values.fleetSecrets (printf "%s-fleet" $name) }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        {{- end }}
{{- end }}
