rule_files: [../alerts.yml]
tests:
  - name: a follower that is behind or has vanished, but not one that has moved or caught up
    interval: 1m
    input_series:
      - series: redis_cache_follower_lag_seconds{follower="dead",instance="primary"}
        values: 1+60x10
      - series: redis_cache_follower_lag_seconds{follower="dead",instance="replica"}
        values: 1+60x10
      - series: redis_instance_info{role="slave",instance="replica"}
        values: 1x10
      - series: redis_cache_follower_lag_seconds{follower="lost",instance="primary"}
        values: 1 1 stale
      - series: redis_cache_follower_lag_seconds{follower="moved",instance="old"}
        values: 1 1 stale
      - series: redis_cache_follower_lag_seconds{follower="moved",instance="primary"}
        values: _ _ 1x8
      - series: redis_cache_follower_lag_seconds{follower="bursts",instance="primary"}
        values: 1 45 1 45 1 45
    alert_rule_test:
      - { alertname: CacheFollowerBehind, eval_time: 1m }
      - alertname: CacheFollowerBehind
        eval_time: 5m
        exp_alerts:
          - exp_labels: { follower: dead, instance: primary, severity: critical }
            exp_annotations:
              summary: The change-log follower dead of primary is behind, or has stopped
              runbook: docs/runbook.md#a-follower-is-behind
          - exp_labels: { follower: lost, instance: primary, severity: critical }
            exp_annotations:
              summary: The change-log follower lost of primary is behind, or has stopped
              runbook: docs/runbook.md#a-follower-is-behind
