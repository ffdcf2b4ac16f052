image:
  repository: giveway  # Build deploy/Containerfile, push it, and name it here.
  tag: ""  # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
  pullSecrets: []

# enforce, dry-run (decide and log, change nothing) or clean-up (undo what killed daemons left).
mode: enforce

# Lifts the limits on every node, without restarting a pod.
paused: false

# Resets what koordlet left on a node before giveway starts there. For one rollout.
takeOver:
  enabled: false
  keep: []  # Kinds to leave alone. See `giveway takeover --help`.
  kubeletDir: /var/lib/kubelet

# What some features need beyond the usual privileges.
privileges:
  network: false  # CAP_NET_ADMIN, for network QoS.
  sysctls: false  # A writable /proc, for group identity and cookies on Anolis kernels.

# giveway's settings file. Switching on an evictor or kubernetes.publishResources also grants the
# API verbs for it.
config: {}

# Holds the journal and the lock on each node. It must be emptied by a reboot.
stateDir: /run/giveway

# Where the nodes serve /metrics and /healthz. The pods use the host's network.
metrics:
  host: 127.0.0.1
  port: 9747

# For a canary, name a label that only some nodes have.
nodeSelector: {}
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
maxUnavailable: 10%

resources:
  requests:
    cpu: 100m
    memory: 96Mi
  # No CPU limit: a throttled fast path would act late. The peak is the compiler's, at start.
  limits:
    memory: 240Mi

podLabels: {}
podAnnotations: {}
env: {}
