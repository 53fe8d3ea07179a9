# See docs/platforms/eks.md.
persistence:
  storageClass: gp2  # EKS makes this class, but not as the default. It needs the EBS CSI driver.

ingress:
  className: alb
  annotations:
    alb.ingress.kubernetes.io/scheme: internal
    alb.ingress.kubernetes.io/target-type: ip
    alb.ingress.kubernetes.io/listen-ports: '[{"HTTPS": 443}]'
    alb.ingress.kubernetes.io/healthcheck-path: /healthz
    alb.ingress.kubernetes.io/load-balancer-attributes: idle_timeout.timeout_seconds=3600

# Remove the second if there are no GPU nodes, or jobs will wait for them.
pools:
  - name: cpu
  - name: gpu
    gpusPerNode: 1
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
