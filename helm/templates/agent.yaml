{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $component := list . "agent" }}
{{- if not (or $agent.coordinator .Values.coordinator.enabled) }}
{{- fail "the agents have no coordinator; set agent.coordinator to HOST:PORT, or coordinator.enabled=true" }}
{{- end }}
{{- $service := printf "%s-coordinator.%s.svc:%d" (include "hashfleet.name" .) .Release.Namespace (int .Values.coordinator.service.port) }}
{{- $tokenSecret := $agent.joinTokenSecret | default (include "hashfleet.credentialsSecret" .) }}
{{- if not $tokenSecret }}
{{- fail "the agents have no join token; set agent.joinTokenSecret to a Secret with the key join-token" }}
{{- end }}
{{- $owner := ternary "0" (include "hashfleet.userId" .) $agent.tuning.enabled }}
{{- $claimsCards := false }}
{{- range $resource, $_ := ($agent.resources).limits }}
{{- $claimsCards = or $claimsCards (hasPrefix (printf "%s.com/" $agent.vendor) $resource) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "hashfleet.metadata" (list . "agent" "agent") | nindent 2 }}
spec:
  # An agent that is refused exits soon after it starts, which then halts the upgrade.
  minReadySeconds: 20
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ $agent.maxUnavailable }}
  selector:
    matchLabels: {{- include "hashfleet.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "hashfleet.selector" $component | fromYaml) $agent.podLabels | toYaml | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "hashfleet.podSettings" $component | nindent 6 }}
      {{- if $agent.yielding.enabled }}
      hostPID: true
      {{- end }}
      securityContext:
        {{- include "hashfleet.unprivilegedPod" . | nindent 8 }}
        # Tuning changes the agent's user, which must then be let into the files that the other one wrote.
        fsGroupChangePolicy: Always
        {{- with $agent.supplementalGroups }}
        supplementalGroups: {{ toJson . }}
        {{- end }}
      {{- if $agent.state.setOwner }}
      initContainers:
        # Taking the folder back first lets root change its mode and list it with no capability but CHOWN.
        - name: set-owner
          {{- include "hashfleet.image" . | nindent 10 }}
          command:
            - sh
            - -ec
            - chown 0:0 "$0"; chmod 0700 "$0"; chown -RhP {{ $owner }}:{{ $owner }} "$0"
            - /var/lib/hashfleet
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          volumeMounts:
            - {name: host-folder, mountPath: /var/lib/hashfleet}
      {{- end }}
      containers:
        - name: agent
          {{- include "hashfleet.image" . | nindent 10 }}
          command: [hashfleet, agent]
          args:
            - {{ printf "--coordinator=%s" ($agent.coordinator | default $service) | quote }}
            - --token-file=/etc/hashfleet/join-token
            - --name=$(NODE_NAME)
            - {{ printf "--devices=%v" $agent.devices | quote }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            {{- range $key, $value := $agent.labels }}
            - {{ printf "--label=%s=%s" $key $value | replace "$" "$$" | quote }}
            {{- end }}
            {{- if $agent.tuning.enabled }}
            - --allow-tuning
            {{- end }}
            {{- range $key, $value := $agent.tuning.ceilings }}
            - {{ printf "--ceiling=%s=%v" $key $value | quote }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # A variable, so that `hashfleet doctor` and `hashfleet reset` need no flags inside the pod.
            - name: HASHFLEET_STATE_DIR
              value: /var/lib/hashfleet
            - name: XDG_CACHE_HOME
              value: /var/cache/hashfleet
            {{- /* It would override the device plugin's choice of cards. */}}
            {{- if not $claimsCards }}
            - name: {{ upper $agent.vendor }}_VISIBLE_DEVICES
              value: all
            {{- end }}
            {{- if eq $agent.vendor "nvidia" }}
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
            {{- end }}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if eq $agent.vendor "nvidia" }}
          # A `systemctl daemon-reload` on the node can cut a container off from all its cards until it is
          # replaced. Any other fault passes: the agent reports it, and its other cards mine on.
          livenessProbe:
            exec:
              command:
                - sh
                - -c
                - '! timeout -s KILL 20 nvidia-smi -L 2>&1 | grep "Failed to initialize NVML: Unknown Error"'
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 2
          {{- end }}
          securityContext:
            {{- if not $agent.tuning.enabled }}
            {{- include "hashfleet.unprivilegedContainer" . | nindent 12 }}
            {{- else }}
            runAsNonRoot: false
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if eq $agent.vendor "amd" }}
            # Only a privileged container can write to /sys.
            privileged: true
            {{- else }}
            capabilities: {drop: [ALL], add: [SYS_ADMIN]}
            {{- end }}
            {{- end }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if $agent.state.setOwner }}
            - {name: host-folder, mountPath: /var/lib/hashfleet}
            {{- else }}
            - {name: state, mountPath: /var/lib/hashfleet}
            # A local volume needs its folder to exist, and the kubelet makes that only for a mounted hostPath.
            - {name: host-folder, mountPath: /mnt/host-folder, readOnly: true}
            {{- end }}
            - {name: cache, mountPath: /var/cache/hashfleet}
            - {name: tmp, mountPath: /tmp}
            - {name: join-token, mountPath: /etc/hashfleet, readOnly: true}
            {{- if $agent.hostLockDir }}
            - {name: locks, mountPath: /run/lock, readOnly: true}
            {{- end }}
      volumes:
        - name: host-folder
          hostPath: {path: {{ include "hashfleet.agentFolder" . | quote }}, type: DirectoryOrCreate}
        {{- if not $agent.state.setOwner }}
        - name: state
          persistentVolumeClaim: {claimName: {{ include "hashfleet.agentVolume" . }}}
        {{- end }}
        # Compiled kernels are code, so a tuning agent must not inherit them from an unprivileged one.
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: join-token
          secret:
            secretName: {{ quote $tokenSecret }}
            defaultMode: 0440
            items: [{key: join-token, path: join-token}]
        {{- with $agent.hostLockDir }}
        - name: locks
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
