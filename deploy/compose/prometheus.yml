global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: tunery
    static_configs: [{targets: ["tunery:8080"]}]
