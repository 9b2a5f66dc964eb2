# The alerts about old rows: each fires for the sick server and for no other.
rule_files: [../alerts.yml]
tests:
  - name: one mismatch is enough, and its family is named if it is known
    interval: 1m
    input_series:
      - series: redis_cache_mismatched_total{instance="sick",family="product"}
        values: 0x4 1x30
      - series: redis_script_values{key="cache_mismatched",instance="sick"}
        values: 0x4 1x30
      - series: redis_cache_mismatched_total{instance="well",family="product"}
        values: 7x35
    alert_rule_test:
      - { alertname: CacheServesOldRows, eval_time: 4m }
      - alertname: CacheServesOldRows
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: sick, family: product, severity: critical }
            exp_annotations:
              summary: The audit on sick found cached rows that differ from the database, in the family product
              runbook: docs/runbook.md#the-audit-finds-old-rows
      - { alertname: CacheServesOldRows, eval_time: 25m }

  - name: a family whose series begins with its mismatch is named too
    interval: 1m
    input_series:
      - series: redis_cache_mismatched_total{instance="sick",family="product"}
        values: _x5 1x30
      - series: redis_script_values{key="cache_mismatched",instance="sick"}
        values: 0x4 1x30
    alert_rule_test:
      - alertname: CacheServesOldRows
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: sick, family: product, severity: critical }
            exp_annotations:
              summary: The audit on sick found cached rows that differ from the database, in the family product
              runbook: docs/runbook.md#the-audit-finds-old-rows
      - { alertname: CacheServesOldRows, eval_time: 25m }

  - name: a few fills from old views are normal
    interval: 1m
    input_series:
      - series: redis_script_values{key="cache_fills_lagging",instance="sick"}
        values: 0+300x20
      - series: redis_script_values{key="cache_locks_granted",instance="sick"}
        values: 0+1000x20
      - series: redis_script_values{key="cache_fills_lagging",instance="well"}
        values: 0+200x20
      - series: redis_script_values{key="cache_locks_granted",instance="well"}
        values: 0+1000x20
    alert_rule_test:
      - { alertname: CacheViewsTooOld, eval_time: 8m }
      - alertname: CacheViewsTooOld
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: 30% of the loads on sick come from a view that is too old to be stored
              runbook: docs/runbook.md#views-are-too-old

  - name: a dead writer and a cold start are each told for a while
    interval: 1m
    input_series:
      - series: redis_script_values{key="cache_changes_timed_out",instance="sick"}
        values: 0x4 3x30
      - series: redis_script_values{key="cache_distrusted",instance="sick"}
        values: 0x4 900 40x29
      - series: redis_script_values{key="cache_changes_timed_out",instance="well"}
        values: 3x35
      - series: redis_script_values{key="cache_distrusted",instance="well"}
        values: 40x35
    alert_rule_test:
      - alertname: CacheChangesLeftOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: A writer opened changes on sick and never closed them
              runbook: docs/runbook.md#changes-are-left-open
      - alertname: CacheStartedCold
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: sick has started from a snapshot older than a crash, and loads its rows again
              runbook: docs/runbook.md#a-crash
      - { alertname: CacheChangesLeftOpen, eval_time: 25m }
      - { alertname: CacheStartedCold, eval_time: 25m }
