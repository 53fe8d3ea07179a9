# See docs/platforms/openshift.md.

# OpenShift gives each project its own user ids, and refuses others.
securityContext: null
workloads:
  securityContext: null

route:
  enabled: true

networkPolicy:
  monitoring:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: openshift-user-workload-monitoring}}
  dns:
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: openshift-dns}}
      ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]

monitoring:
  serviceMonitor: true
  podMonitor: true
  rules: true

# Remove the second if there are no GPU nodes, or jobs will wait for them.
pools:
  - name: cpu
  - name: gpu
    gpusPerNode: 1
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
