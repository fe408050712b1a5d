# For the Prometheus of ../compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [counters.yml, alerts.yml]

scrape_configs:
  - job_name: roundsman
    static_configs:
      - targets: ["dispatcher:8484"]
