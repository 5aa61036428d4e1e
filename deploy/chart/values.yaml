image:
  repository: belay
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names.

# audit reports refusals and repairs without making them, and has no right to repair.
mode: enforce

# While Protected releases or trashed volumes exist, uninstalling belay or deleting belay-system needs a permit.
protectSelf: false

# Where the pod runs. The Helm release itself stays in belay-system.
namespace: ""

# Set one of the first three. The storage must not come from a release that belay guards.
journal:
  storageClassName: ""
  existingClaim: ""
  ephemeral: false  # Lost with the pod, and then rebuilt from Helm's records. For trials.
  size: 2Gi
  keySecret: ""  # A Secret whose key `journal.key` holds the journal's key. Otherwise it is on the volume.
  keepRevisions: 25

# Encrypted backups of the journal in S3-compatible storage. They need journal.keySecret: see docs/backups.md.
backup:
  url: ""  # s3://BUCKET or s3://BUCKET/PREFIX, which clusters may share. Empty turns backups off.
  endpoint: ""  # Such as https://s3.eu-west-1.amazonaws.com.
  region: us-east-1
  credentialsSecret: ""  # A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  caSecret: ""  # A Secret whose key `ca.crt` is trusted for the endpoint, in place of the system's authorities.
  label: ""  # Goes into each backup's name, so that people can tell clusters apart.
  interval: 1h
  keep: 72

# Each adds rights: see docs/security.md.
features:
  changes: true  # apply, rollback, recover, permit, let-go and delete through the agent, as the caller.
  unattended: false  # Teardowns and rollbacks that a ReleasePolicy asks for, and of permitted Argo CD Applications.
  tunnel: true  # The command line reaches the agent through the API server.
  trash: true  # A Protected release's volume is kept for 3 days after it loses its claim. Off in audit mode.

trash:
  holdUnjudged: false  # Also keeps volumes that the agent has not judged yet, such as those made while it was down.

# The built-in ClusterRoles that take in belay-view and belay-permit. With [], bind those by themselves.
roles:
  viewAggregatesTo: [view, edit, admin]
  permitAggregatesTo: [admin]

argocd:
  namespace: argocd
  kubeconfigSecret: ""  # For Argo CD on a hub: a Secret whose key `value` holds the hub's kubeconfig.
  clusterNames: []  # What Applications call this cluster. The default is Argo CD's own.

# Guards another cluster, such as a hosted control plane. Set sveltosCluster or kubeconfigSecret.
hosted:
  sveltosCluster: ""  # capi/NAMESPACE/NAME or sveltos/NAMESPACE/NAME.
  kubeconfigSecret: ""
  kubeconfigKey: value
  webhookURL: ""  # How its API server reaches this Service's port 443. The default is the Service's DNS name.
  apiAddress: ""  # HOST:PORT by which clients reach the port `grpc`. The default has the webhook's host.

# Registers only webhooks that GKE Autopilot accepts. `belay doctor` says what that gives up.
autopilot: false

# For a control plane that reaches pods only on their node's address, as on EKS with another CNI than the VPC's.
hostNetwork: false
# The container's. On the host's network they must be free on the node. A private GKE cluster reaches 10250 with no
# firewall rule.
ports:
  webhook: 8443
  grpc: 7443
  metrics: 9464

# For chart repositories, and for API servers outside the cluster. The cluster's own is always spared.
proxy:
  https: ""
  http: ""
  noProxy: ""
env: []  # As in a container.
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}

service:
  type: ClusterIP
  clusterIP: ""
  annotations: {}

monitoring:
  serviceMonitor: false
  alerts: false  # A PrometheusRule.
  runbookURL: https://belay.dev/docs/runbooks.md  # Where docs/runbooks.md is published. Each alert adds its anchor.
  dashboards: false  # A ConfigMap labelled grafana_dashboard.
  labels: {}

certificateLifetime: 90d
logFormat: json
extraArgs: []

priorityClassName: ""  # The default is a class that the chart creates.
# OpenShift assigns these itself: set runAsUser, runAsGroup and fsGroup to null there.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
# The MiB that all running Helms may use together. resources.limits.memory should be 384 MiB more.
helmMemory: 640
# The limit leaves room for Helm, which runs in this container.
resources:
  requests: {cpu: 20m, memory: 96Mi}
  limits: {cpu: "2", memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}
