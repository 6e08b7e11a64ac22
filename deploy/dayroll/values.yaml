# docs/kubernetes.md explains these.

# Required: an image built from the Dockerfile, such as registry.example.com/dayroll:0.1.0.
image: ""
# Required: the text of dayroll.toml. Give it with --set-file config=dayroll.toml.
config: ""
# The text of files to lay beside it, such as schemas, by name.
files: {}

# More than 1 needs state.checkpoints.
replicas: 1
# More arguments for `dayroll run`.
args: []

# As in a container. This is how secrets reach the configuration's ${VARIABLES} and TLS paths.
env: []
envFrom: []
volumes: []
volumeMounts: []

# As in a container. Without limits.memory, that is twice state.memory, or 1Gi.
resources:
  limits:
    # dayroll starts a worker for each core that it may use.
    cpu: 2

# Each pod's volume for the state. Without a claim it is an emptyDir, which needs state.checkpoints.
storage:
  claim: true
  size: 20Gi
  className: ""

# A Job that runs `dayroll backfill` with these arguments. It needs state.checkpoints.
backfill:
  enabled: false
  args: []
  # Its volume must hold the whole state. By default storage.size.
  storageSize: ""

# With a name, pods use that account, and none is made.
serviceAccount:
  name: ""
  annotations: {}

pod:
  labels: {}
  annotations: {}
  # Any other field of a pod's spec, such as nodeSelector, tolerations, affinity or imagePullSecrets.
  spec:
    # Time for the checkpoint that SIGTERM starts.
    terminationGracePeriodSeconds: 120
    securityContext:
      runAsNonRoot: true
      runAsUser: 10001
      runAsGroup: 10001
      fsGroup: 10001
      fsGroupChangePolicy: OnRootMismatch
      seccompProfile:
        type: RuntimeDefault

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For all three, such as the label by which your Prometheus selects them.
  labels: {}
  # The names of alerts to leave out.
  skipAlerts: []
