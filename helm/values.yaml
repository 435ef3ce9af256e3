image:
  # Built from helm/Containerfile. None is published, so push yours and name it here.
  repository: localhost/hashfleet
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The fleet file (docs/fleet-file.md), as a mapping or as text: --set-file fleet=fleet.yaml
# While no pool is defined, devices mine on the practice pool, which earns nothing.
fleet:
# Names of Secrets. Each of their keys becomes a file beside the fleet file, for `password_file` and the like.
fleetSecrets: []

credentials:
  # Make the fleet's CA and first tokens at install, and keep them through upgrades and uninstalls.
  # With false and no existingSecret, the coordinator uses those in its database.
  create: true
  # Use this Secret instead. Its keys are ca.crt, ca.key, join-token and admin-token.
  existingSecret: ""

log:
  level: info
  format: text

coordinator:
  enabled: true
  # More than one needs PostgreSQL.
  replicas: 1
  postgresql:
    # A Secret that holds a postgresql:// URL under `key`. Empty for SQLite on a volume.
    existingSecret: ""
    key: uri
  # The volume for SQLite. It outlasts an uninstall.
  persistence:
    size: 10Gi
    # Empty for the cluster's default.
    storageClass: ""
    existingClaim: ""
  # For agents and coordinatorctl. Metrics have a Service of their own, which never leaves the cluster.
  service:
    type: ClusterIP
    port: 7433
    # Local keeps the source addresses of outside agents, for networkPolicy.grpcFrom.
    externalTrafficPolicy: Cluster
    annotations: {}
  # Set this where a pod's first address is IPv6.
  ipv6: false
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # More flags for `hashfleet coordinator`, such as --keep-shares=30d.
  extraArgs: []
  extraEnv: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

agent:
  enabled: true
  # nvidia or amd.
  vendor: nvidia
  # HOST:PORT[,HOST:PORT]. Empty for this release's coordinator.
  coordinator: ""
  # A Secret with the key join-token. Empty for the one in `credentials`.
  joinTokenSecret: ""
  # As --devices takes it.
  devices: all
  # For profiles to match, as in {site: garage}.
  labels: {}
  tuning:
    # Let profiles set power limits, clocks and fans. The agent then runs as root: with SYS_ADMIN for NVIDIA,
    # and privileged for AMD.
    enabled: false
    # The most that any profile may set, as in {power_limit_w: 400}.
    ceilings: {}
  yielding:
    # Share the host's PID namespace, so that `yield_to_other_work` sees other pods' processes.
    enabled: false
  state:
    # Each agent keeps its key and its cards' saved settings in NAMESPACE/RELEASE under this folder of its node.
    # Before you change it, copy those folders: an agent with a new key is refused under its old name.
    hostPath: /var/lib/hashfleet-pods
    # That folder is mounted through a local PersistentVolume. Where you may not create one, or the kubelet runs in
    # a container, set this: an init container, as root with only CHOWN, then hands the folder to the agent's user.
    setOwner: false
  # The node's folder that `hashfleet hold` signals through, mounted read-only. Empty to leave it out.
  hostLockDir: /run/lock
  # Often "nvidia". Needed unless the vendor's container runtime is the node's default.
  runtimeClassName: ""
  # The ids of the nodes' video and render groups, where only those may open the cards.
  supplementalGroups: []
  # How many agents an upgrade replaces at a time.
  maxUnavailable: 10%
  # No GPU is claimed: the agent sees every card and blocks no pod. A limit such as `nvidia.com/gpu: 4` gives
  # it that many cards for itself instead.
  resources:
    requests: {cpu: 100m, memory: 512Mi}
  extraArgs: []
  extraEnv: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}

networkPolicy:
  enabled: true
  # Who may reach the gRPC port besides this release's pods, as NetworkPolicy peers. When this is empty and the
  # Service is a NodePort or a LoadBalancer, anyone may.
  grpcFrom: []
  # Who may read the metrics, which need no token.
  metricsFrom:
    - namespaceSelector: {}
  # Where agents may connect besides their coordinator, as NetworkPolicy peers. A pool with direct_fallback
  # must be among them.
  agentsTo: []

# `labels` are those that your Prometheus or Grafana selects objects by.
monitoring:
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
