# See docs/platforms/gke.md.
persistence:
  storageClass: standard-rwo

service:
  annotations:
    cloud.google.com/neg: '{"ingress": true}'

ingress:
  annotations:
    # GKE's controller reads this, and not the class name.
    kubernetes.io/ingress.class: gce
    kubernetes.io/ingress.allow-http: "false"

networkPolicy:
  blocked: [34.118.224.0/20]  # where GKE puts Services
  # The resolver may be kube-dns, a cache on the node, or port 53 of the metadata address.
  dns:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]

# Remove the second if there are no GPU nodes, or jobs will wait for them.
pools:
  - name: cpu
  - name: gpu
    gpusPerNode: 1
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
