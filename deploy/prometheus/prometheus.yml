global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [counters.yml, alerts.yml]

scrape_configs:
  # One job for each fleet, with every one of its dispatchers as a target.
  - job_name: roundsman
    static_configs:
      - targets: ["127.0.0.1:8484"]
