# Scrapes redis_exporter with exporter.lua. Copy the job and the rule file into your own configuration.
global:
  scrape_interval: 15s # The rules need 30s or less.
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: redis
    static_configs:
      - targets: ["localhost:9121"]
    # The exporter has one label, key, for all that a script returns. These steps turn
    #   redis_script_values{key="redis_cache_answers_total family=product status=hit"}
    # into
    #   redis_cache_answers_total{family="product", status="hit"}
    metric_relabel_configs:
      - source_labels: [__name__, key]
        regex: 'redis_script_values;(redis_cache_\w+) .*'
        target_label: __name__
      - source_labels: [__name__, key]
        regex: 'redis_cache_\w+;\w+ family=(\S+).*'
        target_label: family
      - source_labels: [__name__, key]
        regex: 'redis_cache_\w+;.* status=(\S+)'
        target_label: status
      - source_labels: [__name__, key]
        regex: 'redis_cache_\w+;.* outcome=(\S+)'
        target_label: outcome
      - source_labels: [__name__, key]
        regex: 'redis_cache_\w+;.* le=(\S+)'
        target_label: le
      - source_labels: [__name__, key]
        regex: 'redis_cache_\w+;\w+ follower=(\S+)'
        target_label: follower
      - source_labels: [__name__]
        regex: 'redis_cache_\w+'
        target_label: key
        replacement: ""
