# See docs/platforms/aks.md.
persistence:
  storageClass: managed-csi

podLabels:
  azure.workload.identity/use: "true"

ingress:
  className: webapprouting.kubernetes.azure.com

# Remove the second if there are no GPU nodes, or jobs will wait for them.
pools:
  - name: cpu
  - name: gpu
    gpusPerNode: 1
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: sku, value: gpu, effect: NoSchedule}
