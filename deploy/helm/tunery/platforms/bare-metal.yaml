# See docs/platforms/bare-metal.md.
ingress:
  className: traefik

# Remove the second if there are no GPU nodes, or jobs will wait for them.
pools:
  - name: cpu
  - name: gpu
    gpusPerNode: 1
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
