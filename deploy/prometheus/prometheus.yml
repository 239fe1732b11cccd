global:
  scrape_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: streamdet
    static_configs:
      - targets: ["streamdet:9464"]
