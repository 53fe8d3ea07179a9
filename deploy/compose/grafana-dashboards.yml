apiVersion: 1
providers:
  - {name: tunery, type: file, options: {path: /etc/grafana/dashboards}}
