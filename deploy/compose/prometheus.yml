global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
scrape_configs:
  - job_name: antimode
    authorization: {credentials_file: /run/secrets/metrics_token}
    # Each replica by its own address, since only one of them reports the counts.
    dns_sd_configs:
      - {names: [antimode], type: A, port: 8347}
