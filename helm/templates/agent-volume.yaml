{{- /*
The kubelet makes a host folder for root, and applies fsGroup to it only when it is mounted as a local volume.
Every node matches this one, so each agent gets its own node's folder, and no container has to run as root.
Both objects are kept: removed during a rollout that is then rolled back, they would vanish under the agents later.
*/}}
{{- if and .Values.agent.enabled (not .Values.agent.state.setOwner) }}
{{- $name := include "hashfleet.agentVolume" . }}
{{- with lookup "v1" "PersistentVolume" "" $name }}
{{- if eq .status.phase "Released" }}
{{- fail (printf "the agents' volume %s has lost its claim; run `kubectl delete pv %s`, which leaves the nodes' folders as they are" $name $name) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $name }}
  labels: {{- include "hashfleet.labels" (list . "agent") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  storageClassName: ""
  accessModes: [ReadWriteMany]
  capacity: {storage: 16Mi}
  persistentVolumeReclaimPolicy: Retain
  claimRef: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}}
  local:
    path: {{ include "hashfleet.agentFolder" . | quote }}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.io/hostname, operator: Exists}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "hashfleet.labels" (list . "agent") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  storageClassName: ""
  volumeName: {{ $name }}
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 16Mi}
{{- end }}
