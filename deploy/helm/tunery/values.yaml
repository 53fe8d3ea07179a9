# docs/helm.md is the manual, and platforms/ has a starting point for each kind of cluster.

# More than one needs a database, and a bucket or a ReadWriteMany claim.
replicas: 1
# auto: servers are replaced one by one, unless the image changes or a volume forbids it. Or: Recreate.
strategy: auto
fullnameOverride: ""

image:
  repository: tunery  # None is published. Build the Dockerfile, and push it to a registry of yours.
  tag: ""  # Unset: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names, for the server and the workloads.

# As in `tunery server --help`, in snake_case: {max_jobs: 100, allow_address: [mlflow.internal]}
settings: {}
# File name to content, as text or as YAML.
presets: {}

keys:
  # Holds secret-key and admin-key. Unset: the chart makes one. Set it wherever `helm template` renders.
  existingSecret: ""

database:
  existingSecret: ""  # Holds a postgresql:// address. Unset: SQLite, on the claim.
  key: url

storage:
  url: ""  # s3://, gs:// or az://. Unset: on the claim.
  env: {}  # What is not secret: {AWS_REGION: eu-west-1}
  existingSecret: ""  # Each key becomes a variable of the server.

# Unused with both a database and a bucket. It outlives `helm uninstall`.
persistence:
  enabled: true
  existingClaim: ""
  storageClass: ""  # Unset: the cluster's default.
  accessMode: ReadWriteOnce
  size: 100Gi
  annotations: {}

# With a database, uploads pass through this volume. Any volume source. Unset: an emptyDir.
scratchVolume: {}

# The kinds of node. See docs/kubernetes.md; the keys are in camelCase here.
pools:
  - name: default

# The pods of jobs and deployments.
workloads:
  image: ""  # Unset: the server's.
  gpuImage: ""  # Unset: the server's, with -cuda after the tag.
  runtimes:
    triton: nvcr.io/nvidia/tritonserver:26.08-py3
    vllm: docker.io/vllm/vllm-openai:v0.35.0
  privatePullSecrets: []  # Added for a preset whose image is private.
  # Triton's and vLLM's images would run as root.
  securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
  # Of a workflow's command. To let it install packages, run it as root in a namespace that allows that.
  taskSecurityContext: {}
  # A ReadWriteMany claim, so that a model is downloaded once. Give existingClaim, or enable the chart's own.
  modelCache:
    enabled: false
    existingClaim: ""
    storageClass: ""
    size: 500Gi
  waitingJobs: 4
  autoscalingMetrics: []
  env: []
  volumes: []
  volumeMounts: []

# The server's pod.
serviceAccount:
  annotations: {}  # For a cloud identity. The workloads' account gets none.
securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 4Gi}
env: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

service:
  type: ClusterIP
  port: 8080
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  paths: [/]  # [/api, /v1, /v2, /models] keeps /metrics inside the cluster.
  tls:
    enabled: true
    secretName: ""  # Unset: the controller chooses the certificate.
  # Uploads are large and answers are streamed. A controller that is not nginx ignores these.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"

# OpenShift's kind of Ingress.
route:
  enabled: false
  host: ""  # Unset: OpenShift makes one.
  path: ""
  certificateSecret: ""  # Unset: the router's certificate.
  annotations:
    haproxy.router.openshift.io/timeout: 1h

networkPolicy:
  enabled: true
  clients: []  # Peers that may call the server, beside its workloads and `monitoring`. Unset: all.
  monitoring: []  # Peers that may scrape the server and the deployments.
  # Ids. If any is listed, the pods of a multi-node workload reach only those of the same listed organisation.
  organisations: []
  internet: true  # Whether workloads reach public addresses, such as the model hub.
  blocked: []  # Networks that look public and are not, such as the cluster's own.
  egress: []  # More rules for workloads, such as for a mirror or a tracker at a private address.
  dns:
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
        - ipBlock: {cidr: 169.254.20.10/32}  # NodeLocal DNSCache
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]

monitoring:
  # These three need the Prometheus Operator.
  serviceMonitor: false  # The server.
  podMonitor: false  # The deployments.
  rules: false
  labels: {}  # By which your Prometheus selects them.
  interval: 30s
  dashboard: true  # A ConfigMap for Grafana's sidecar.
  dashboardLabels: {grafana_dashboard: "1"}
