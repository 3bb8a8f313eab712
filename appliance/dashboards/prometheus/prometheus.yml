global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The dashboards and the rules look for this job name. Add a target for each further box.
  - job_name: pigeon
    static_configs:
      - targets: ["127.0.0.1:9464"]
