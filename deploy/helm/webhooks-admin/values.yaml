# docs/kubernetes.md shows how to install this chart. It brings neither PostgreSQL nor Redis.

# Required. No image is published, so build one from deploy/Dockerfile and push it to your own registry.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

secret:
  # Required. This Secret must exist before the chart is installed, because the migration runs first.
  name: ""
  # Each of these settings is read from a file, which holds the Secret's key on the right.
  # Add any other setting that has a password, such as smtp_url or oidc_client_secret.
  keys:
    database_url: database_url
    queue_url: queue_url
    secret_key: secret_key

# Any other setting of docs/configuration.md, by its name. Every pod gets all of them.
settings:
  log_format: json

# The address on which the pods listen. In an IPv6 cluster, write "[::]".
listenHost: 0.0.0.0

web:
  replicas: 2
  # The processes in each pod. One process uses at most about one core.
  processes: 1
  port: 6543
  # A stopping pod keeps serving for this long, until the cluster no longer sends it requests.
  preStopSeconds: 5
  # Keep this above preStopSeconds plus 35, the time that open requests get to finish.
  terminationGracePeriodSeconds: 45
  resources:
    requests: {cpu: 250m, memory: 256Mi}

worker:
  replicas: 2
  # The sending processes in each pod. One process uses at most about one core.
  processes: 1
  probePort: 6544
  # Keep this more than 20 above the larger of max_endpoint_timeout and total_timeout, so that open requests can finish.
  terminationGracePeriodSeconds: 95
  resources:
    requests: {cpu: 250m, memory: 256Mi}

migration:
  resources:
    requests: {cpu: 100m, memory: 256Mi}

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # The Secret with the host's certificate. Leave it blank if TLS ends elsewhere.
  tlsSecretName: ""
  annotations: {}

# This needs the Prometheus operator.
serviceMonitor:
  enabled: false
  # A Secret that holds an API key from `webhooks-admin api-key create prometheus --scope metrics`.
  apiKeySecret:
    name: ""
    key: api_key
  interval: 30s
  labels: {}

# The rest applies to every pod, including the migration's.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
serviceAccountName: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
# Use these for the files that settings name, such as ca_bundle and logo.
extraVolumes: []
extraVolumeMounts: []
