# Each alert: silent before its time, then firing for the sick server and for no other.
rule_files: [../alerts.yml]
tests:
  - name: stale and absent count as served, busy as nothing, and an idle server has no ratio
    interval: 1m
    input_series:
      - series: redis_script_values{key="cache_hit",instance="sick"}
        values: 0+750x30
      - series: redis_script_values{key="cache_miss",instance="sick"}
        values: 0+150x30
      - series: redis_script_values{key="cache_shed",instance="sick"}
        values: 0+100x30
      - series: redis_script_values{key="cache_hit",instance="well"}
        values: 0+300x30
      - series: redis_script_values{key="cache_stale",instance="well"}
        values: 0+300x30
      - series: redis_script_values{key="cache_absent",instance="well"}
        values: 0+210x30
      - series: redis_script_values{key="cache_miss",instance="well"}
        values: 0+190x30
      - series: redis_script_values{key="cache_busy",instance="well"}
        values: 0+9000x30
      - series: redis_script_values{key="cache_hit",instance="idle"}
        values: 0x30
      - series: redis_script_values{key="cache_miss",instance="idle"}
        values: 0+5x30
    alert_rule_test:
      - { alertname: CacheHitRatioLow, eval_time: 10m }
      - alertname: CacheHitRatioLow
        eval_time: 25m
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: sick serves only 75% of reads from the cache
              runbook: docs/runbook.md#the-hit-ratio-is-low

  - name: a server without maxmemory is never full
    interval: 1m
    input_series:
      - series: redis_memory_used_bytes{instance="sick"}
        values: 81x30
      - series: redis_memory_max_bytes{instance="sick"}
        values: 100x30
      - series: redis_memory_used_bytes{instance="well"}
        values: 79x30
      - series: redis_memory_max_bytes{instance="well"}
        values: 100x30
      - series: redis_memory_used_bytes{instance="unlimited"}
        values: 81x30
      - series: redis_memory_max_bytes{instance="unlimited"}
        values: 0x30
    alert_rule_test:
      - { alertname: CacheMemoryHigh, eval_time: 5m }
      - alertname: CacheMemoryHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: sick uses 81% of maxmemory
              runbook: docs/runbook.md#memory-is-nearly-full

  - name: a few locks may run out
    interval: 1m
    input_series:
      - series: redis_script_values{key="cache_locks_granted",instance="sick"}
        values: 0+100x30
      - series: redis_script_values{key="cache_locks_run_out",instance="sick"}
        values: 0+10x30
      - series: redis_script_values{key="cache_locks_granted",instance="well"}
        values: 0+100x30
      - series: redis_script_values{key="cache_locks_run_out",instance="well"}
        values: 0+4x30
      - series: redis_script_values{key="cache_locks_granted",instance="idle"}
        values: 0x30
      - series: redis_script_values{key="cache_locks_run_out",instance="idle"}
        values: 0x30
    alert_rule_test:
      - { alertname: CacheLocksRunningOut, eval_time: 5m }
      - alertname: CacheLocksRunningOut
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: 10% of the locks on sick run out before their load ends
              runbook: docs/runbook.md#locks-run-out

  - name: one burst of shedding is no alarm
    interval: 1m
    input_series:
      - series: redis_script_values{key="cache_shed",instance="sick"}
        values: 0+5x30
      - series: redis_script_values{key="cache_shed",instance="well"}
        values: 0x5 900x25
    alert_rule_test:
      - { alertname: CacheShedding, eval_time: 3m }
      - alertname: CacheShedding
        eval_time: 7m
        exp_alerts:
          - exp_labels: { instance: sick, severity: critical }
            exp_annotations:
              summary: sick keeps shedding reads to protect the database
              runbook: docs/runbook.md#reads-are-shed

  - name: a filter's first load is no alarm
    interval: 1m
    input_series:
      - series: redis_script_values{key="cache_guard_open",instance="sick"}
        values: 0+5x30
      - series: redis_script_values{key="cache_guard_open",instance="well"}
        values: 0+5x8 40x22
    alert_rule_test:
      - { alertname: CacheGuardOpen, eval_time: 10m }
      - alertname: CacheGuardOpen
        eval_time: 17m
        exp_alerts:
          - exp_labels: { instance: sick, severity: warning }
            exp_annotations:
              summary: A filter on sick is letting every item through
              runbook: docs/runbook.md#a-filter-does-not-guard

  - name: one evicted write is an alarm for an hour, and a restart is none
    interval: 1m
    input_series:
      - series: redis_script_values{key="cache_wb_evicted",instance="sick"}
        values: 0x9 1x70
      - series: redis_script_values{key="cache_wb_evicted",instance="well"}
        values: 0x80
      - series: redis_script_values{key="cache_wb_evicted",instance="restarted"}
        values: 5x9 0x70
    alert_rule_test:
      - { alertname: CacheWriteBehindEvicted, eval_time: 9m }
      - alertname: CacheWriteBehindEvicted
        eval_time: 10m
        exp_alerts: &evicted
          - exp_labels: { instance: sick, severity: critical }
            exp_annotations:
              summary: sick has evicted write-behind keys or queues that were not flushed
              runbook: docs/runbook.md#write-behind-keys-are-evicted
      - { alertname: CacheWriteBehindEvicted, eval_time: 65m, exp_alerts: *evicted }
      - { alertname: CacheWriteBehindEvicted, eval_time: 75m }

  - name: a backlog may be level or come in waves, while workers claim
    interval: 1m
    input_series:
      - series: redis_script_values{key="cache_wb_backlog",instance="sick"}
        values: 0+50x30
      - series: redis_script_values{key="cache_wb_claimed",instance="sick"}
        values: 0+10x30
      - series: redis_script_values{key="cache_wb_backlog",instance="deserted"}
        values: 3x30
      - series: redis_script_values{key="cache_wb_claimed",instance="deserted"}
        values: 7x30
      - series: redis_script_values{key="cache_wb_backlog",instance="level"}
        values: 500x30
      - series: redis_script_values{key="cache_wb_claimed",instance="level"}
        values: 0+900x30
      - series: redis_script_values{key="cache_wb_backlog",instance="replica"}
        values: 500x30
      - series: redis_script_values{key="cache_wb_claimed",instance="replica"}
        values: 0x30
      - series: redis_instance_info{role="slave",instance="replica"}
        values: 1x30
      - series: redis_instance_info{role="master",instance="deserted"}
        values: 1x30
      - series: redis_script_values{key="cache_wb_backlog",instance="waves"}
        values: 0+100x3 0+200x3 0+300x3 0+400x3 0+500x3 0+600x3 0+700x3 0+800x3
      - series: redis_script_values{key="cache_wb_claimed",instance="waves"}
        values: 0+900x30
      - series: redis_script_values{key="cache_wb_backlog",instance="idle"}
        values: 0x30
      - series: redis_script_values{key="cache_wb_claimed",instance="idle"}
        values: 0x30
    alert_rule_test:
      - { alertname: CacheWriteBehindBacklogGrowing, eval_time: 5m }
      - alertname: CacheWriteBehindBacklogGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { instance: sick, severity: critical }
            exp_annotations:
              summary: The write-behind backlog on sick is growing, or no worker claims it
              runbook: docs/runbook.md#the-write-behind-backlog-grows
          - exp_labels: { instance: deserted, severity: critical }
            exp_annotations:
              summary: The write-behind backlog on deserted is growing, or no worker claims it
              runbook: docs/runbook.md#the-write-behind-backlog-grows
