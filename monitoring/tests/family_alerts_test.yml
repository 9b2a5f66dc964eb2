# Each alert that names a family: silent before its time, then firing for the sick family alone.
rule_files: [../alerts.yml]
tests:
  - name: a family's low ratio is not hidden by the others' hits
    interval: 1m
    input_series:
      - series: redis_cache_answers_total{family="sick",instance="one",status="hit"}
        values: 0+300x30
      - series: redis_cache_answers_total{family="sick",instance="one",status="miss"}
        values: 0+100x30
      - series: redis_cache_answers_total{family="well",instance="one",status="hit"}
        values: 0+9000x30
      - series: redis_cache_answers_total{family="well",instance="one",status="busy"}
        values: 0+9000x30
      - series: redis_cache_answers_total{family="idle",instance="one",status="hit"}
        values: 0+0x30
      - series: redis_cache_answers_total{family="idle",instance="one",status="miss"}
        values: 0+5x30
      - series: redis_script_values{key="cache_hit",instance="one"}
        values: 0+9300x30
      - series: redis_script_values{key="cache_miss",instance="one"}
        values: 0+105x30
    alert_rule_test:
      - { alertname: CacheHitRatioLow, eval_time: 10m }
      - alertname: CacheHitRatioLow
        eval_time: 25m
        exp_alerts:
          - exp_labels: { family: sick, instance: one, severity: warning }
            exp_annotations:
              summary: one serves only 75% of reads from the cache, in the family sick
              runbook: docs/runbook.md#the-hit-ratio-is-low

  - name: the family whose locks run out is named instead of the server
    interval: 1m
    input_series:
      - series: redis_cache_loads_total{family="sick",instance="one"}
        values: 0+100x30
      - series: redis_cache_locks_run_out_total{family="sick",instance="one"}
        values: 0+20x30
      - series: redis_cache_loads_total{family="well",instance="one"}
        values: 0+100x30
      - series: redis_cache_locks_run_out_total{family="well",instance="one"}
        values: 0+4x30
      - series: redis_script_values{key="cache_locks_granted",instance="one"}
        values: 0+200x30
      - series: redis_script_values{key="cache_locks_run_out",instance="one"}
        values: 0+24x30
    alert_rule_test:
      - { alertname: CacheLocksRunningOut, eval_time: 5m }
      - alertname: CacheLocksRunningOut
        eval_time: 20m
        exp_alerts:
          - exp_labels: { family: sick, instance: one, severity: warning }
            exp_annotations:
              summary: 20% of the locks on one run out before their load ends, in the family sick
              runbook: docs/runbook.md#locks-run-out

  - name: the family that is shed is named instead of the server
    interval: 1m
    input_series:
      - series: redis_cache_answers_total{family="sick",instance="one",status="shed"}
        values: 0+5x30
      - series: redis_cache_answers_total{family="well",instance="one",status="shed"}
        values: 0+0x30
      - series: redis_script_values{key="cache_shed",instance="one"}
        values: 0+5x30
    alert_rule_test:
      - { alertname: CacheShedding, eval_time: 3m }
      - alertname: CacheShedding
        eval_time: 7m
        exp_alerts:
          - exp_labels: { family: sick, instance: one, severity: critical }
            exp_annotations:
              summary: one keeps shedding reads to protect the database, in the family sick
              runbook: docs/runbook.md#reads-are-shed

  - name: many quick waits are no alarm, and hide no slow ones
    interval: 1m
    input_series:
      - series: redis_cache_wait_seconds_count{family="sick",instance="one"}
        values: 0+9006x30
      - series: redis_cache_wait_seconds_bucket{family="sick",instance="one",le="1"}
        values: 0+9000x30
      - series: redis_cache_wait_seconds_count{family="well",instance="one"}
        values: 0+9002x30
      - series: redis_cache_wait_seconds_bucket{family="well",instance="one",le="1"}
        values: 0+9000x30
    alert_rule_test:
      - { alertname: CacheWaitsSlow, eval_time: 2m }
      - alertname: CacheWaitsSlow
        eval_time: 7m
        exp_alerts:
          - exp_labels: { family: sick, instance: one, severity: warning }
            exp_annotations:
              summary: Readers on one keep waiting over a second for a load, in the family sick
              runbook: docs/runbook.md#a-slow-query-holds-a-hot-key

  - name: fills may be outdated, and a few refused
    interval: 1m
    input_series:
      - series: redis_cache_loads_total{family="sick",instance="one"}
        values: 0+600x30
      - series: redis_cache_loads_ended_total{family="sick",instance="one",outcome="refused"}
        values: 0+300x30
      - series: redis_cache_loads_total{family="well",instance="one"}
        values: 0+600x30
      - series: redis_cache_loads_ended_total{family="well",instance="one",outcome="refused"}
        values: 0+100x30
      - series: redis_cache_loads_ended_total{family="well",instance="one",outcome="outdated"}
        values: 0+500x30
      - series: redis_cache_loads_total{family="idle",instance="one"}
        values: 0+5x30
      - series: redis_cache_loads_ended_total{family="idle",instance="one",outcome="refused"}
        values: 0+5x30
    alert_rule_test:
      - { alertname: CacheFillsRefused, eval_time: 2m }
      - alertname: CacheFillsRefused
        eval_time: 7m
        exp_alerts:
          - exp_labels: { family: sick, instance: one, severity: warning }
            exp_annotations:
              summary: 50% of the loads on one have their fill refused, in the family sick
              runbook: docs/runbook.md#a-key-is-invalidated-faster-than-it-loads

  - name: some loads may find no row
    interval: 1m
    input_series:
      - series: redis_cache_loads_total{family="sick",instance="one"}
        values: 0+1000x30
      - series: redis_cache_no_row_total{family="sick",instance="one"}
        values: 0+900x30
      - series: redis_cache_loads_total{family="well",instance="one"}
        values: 0+1000x30
      - series: redis_cache_no_row_total{family="well",instance="one"}
        values: 0+400x30
      - series: redis_cache_loads_total{family="idle",instance="one"}
        values: 0+60x30
      - series: redis_cache_no_row_total{family="idle",instance="one"}
        values: 0+60x30
    alert_rule_test:
      - { alertname: CacheLoadsFindNoRow, eval_time: 2m }
      - alertname: CacheLoadsFindNoRow
        eval_time: 7m
        exp_alerts:
          - exp_labels: { family: sick, instance: one, severity: warning }
            exp_annotations:
              summary: 90% of the loads on one find no row, in the family sick
              runbook: docs/runbook.md#a-flood-of-made-up-ids

  - name: a breaker's failing probes are an alarm, and one burst of failures is not
    interval: 1m
    input_series:
      - series: redis_cache_loads_total{family="sick",instance="one"}
        values: 0+2x30
      - series: redis_cache_loads_ended_total{family="sick",instance="one",outcome="failed"}
        values: 0+2x30
      - series: redis_cache_loads_total{family="well",instance="one"}
        values: 0+100x30
      - series: redis_cache_loads_ended_total{family="well",instance="one",outcome="failed"}
        values: 0x5 90x25
    alert_rule_test:
      - { alertname: CacheLoadsFailing, eval_time: 2m }
      - alertname: CacheLoadsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: { family: sick, instance: one, severity: critical }
            exp_annotations:
              summary: 100% of the loads on one fail, in the family sick
              runbook: docs/runbook.md#the-database-is-failing
