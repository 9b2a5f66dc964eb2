# Prometheus alert rules, per server, for the series that exporter.lua and prometheus.yml give.
#
# "A or ignoring (family) B" names each family that is in trouble. If there is none, as when the
# families are not exported, it judges the server as a whole.
groups:
  - name: cacheguard
    rules:
      # busy is left out: a caller that asks again would be counted many times.
      - alert: CacheHitRatioLow
        expr: |
          sum without (status) (rate(redis_cache_answers_total{status=~"hit|stale|absent"}[5m]))
          / (sum without (status) (rate(redis_cache_answers_total{status!="busy"}[5m])) > 1)
          < 0.8
          or ignoring (family)
          sum without (key) (rate(redis_script_values{key=~"cache_(hit|stale|absent)"}[5m]))
          / (sum without (key) (rate(redis_script_values{key=~"cache_(hit|stale|absent|miss|shed)"}[5m])) > 1)
          < 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} serves only {{ $value | humanizePercentage }} of reads from the cache{{ with $labels.family }}, in the family {{ . }}{{ end }}"
          runbook: docs/runbook.md#the-hit-ratio-is-low

      - alert: CacheMemoryHigh
        expr: redis_memory_used_bytes / (redis_memory_max_bytes > 0) > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of maxmemory"
          runbook: docs/runbook.md#memory-is-nearly-full

      - alert: CacheLocksRunningOut
        expr: |
          rate(redis_cache_locks_run_out_total[5m]) / rate(redis_cache_loads_total[5m]) > 0.05
          or ignoring (family)
          sum without (key) (rate(redis_script_values{key="cache_locks_run_out"}[5m]))
          / sum without (key) (rate(redis_script_values{key="cache_locks_granted"}[5m]))
          > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the locks on {{ $labels.instance }} run out before their load ends{{ with $labels.family }}, in the family {{ . }}{{ end }}"
          runbook: docs/runbook.md#locks-run-out

      - alert: CacheShedding
        expr: |
          sum without (status) (rate(redis_cache_answers_total{status="shed"}[2m])) > 0
          or ignoring (family)
          sum without (key) (rate(redis_script_values{key="cache_shed"}[2m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} keeps shedding reads to protect the database{{ with $labels.family }}, in the family {{ . }}{{ end }}"
          runbook: docs/runbook.md#reads-are-shed

      # Counted in waits, not in loads: a load that is stuck has no time until it ends.
      - alert: CacheWaitsSlow
        expr: |
          rate(redis_cache_wait_seconds_count[2m])
          - ignoring (le) rate(redis_cache_wait_seconds_bucket{le="1"}[2m])
          > 0.05
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "Readers on {{ $labels.instance }} keep waiting over a second for a load, in the family {{ $labels.family }}"
          runbook: docs/runbook.md#a-slow-query-holds-a-hot-key

      # outdated is left out: it is what INVALIDATE ... STALE, the remedy, turns these fills into.
      - alert: CacheFillsRefused
        expr: |
          (sum without (outcome) (rate(redis_cache_loads_ended_total{outcome="refused"}[2m])) > 0.5)
          / rate(redis_cache_loads_total[2m])
          > 0.25
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads on {{ $labels.instance }} have their fill refused, in the family {{ $labels.family }}"
          runbook: docs/runbook.md#a-key-is-invalidated-faster-than-it-loads

      - alert: CacheLoadsFindNoRow
        expr: (rate(redis_cache_no_row_total[2m]) > 5) / rate(redis_cache_loads_total[2m]) > 0.5
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads on {{ $labels.instance }} find no row, in the family {{ $labels.family }}"
          runbook: docs/runbook.md#a-flood-of-made-up-ids

      # No least rate: an open breaker lets only a probe through now and then.
      - alert: CacheLoadsFailing
        expr: |
          sum without (outcome) (rate(redis_cache_loads_ended_total{outcome="failed"}[2m]))
          / rate(redis_cache_loads_total[2m])
          > 0.05
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads on {{ $labels.instance }} fail, in the family {{ $labels.family }}"
          runbook: docs/runbook.md#the-database-is-failing

      # Each mismatch is a wrong answer that users got, so one is enough. A quiet family's series
      # begins with its first mismatch, and so shows no increase.
      - alert: CacheServesOldRows
        expr: |
          increase(redis_cache_mismatched_total[15m]) > 0
          or (redis_cache_mismatched_total > 0 unless redis_cache_mismatched_total offset 15m)
          and ignoring (family)
          sum without (key) (increase(redis_script_values{key="cache_mismatched"}[15m])) > 0
          or ignoring (family)
          sum without (key) (increase(redis_script_values{key="cache_mismatched"}[15m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "The audit on {{ $labels.instance }} found cached rows that differ from the database{{ with $labels.family }}, in the family {{ . }}{{ end }}"
          runbook: docs/runbook.md#the-audit-finds-old-rows

      - alert: CacheViewsTooOld
        expr: |
          (sum without (key) (rate(redis_script_values{key="cache_fills_lagging"}[2m])) > 0.5)
          / sum without (key) (rate(redis_script_values{key="cache_locks_granted"}[2m]))
          > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads on {{ $labels.instance }} come from a view that is too old to be stored"
          runbook: docs/runbook.md#views-are-too-old

      - alert: CacheChangesLeftOpen
        expr: sum without (key) (increase(redis_script_values{key="cache_changes_timed_out"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A writer opened changes on {{ $labels.instance }} and never closed them"
          runbook: docs/runbook.md#changes-are-left-open

      # Only a jump counts: strings that are no cached rows can stay distrusted for long.
      - alert: CacheStartedCold
        expr: |
          sum without (key) (
            redis_script_values{key="cache_distrusted"}
            > min_over_time(redis_script_values{key="cache_distrusted"}[15m])
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has started from a snapshot older than a crash, and loads its rows again"
          runbook: docs/runbook.md#a-crash

      - alert: CacheGuardOpen
        expr: sum without (key) (rate(redis_script_values{key="cache_guard_open"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A filter on {{ $labels.instance }} is letting every item through"
          runbook: docs/runbook.md#a-filter-does-not-guard

      # Each eviction is a loss, so one is enough, and the alert stays for an hour.
      - alert: CacheWriteBehindEvicted
        expr: sum without (key) (increase(redis_script_values{key="cache_wb_evicted"}[60m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has evicted write-behind keys or queues that were not flushed"
          runbook: docs/runbook.md#write-behind-keys-are-evicted

      # The lowest point must rise, so a backlog that swells and drains does not count. One that
      # is level counts if no worker claims from it: its keys' writes pile up all the same.
      # A replica holds the backlog too, and nobody ever claims from it.
      - alert: CacheWriteBehindBacklogGrowing
        expr: |
          sum without (key) (
            min_over_time(redis_script_values{key="cache_wb_backlog"}[5m])
            > min_over_time(redis_script_values{key="cache_wb_backlog"}[5m] offset 5m)
          )
          or (
            sum without (key) (min_over_time(redis_script_values{key="cache_wb_backlog"}[5m])) > 0
            unless sum without (key) (rate(redis_script_values{key="cache_wb_claimed"}[5m])) > 0
            unless on (job, instance) redis_instance_info{role="slave"}
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The write-behind backlog on {{ $labels.instance }} is growing, or no worker claims it"
          runbook: docs/runbook.md#the-write-behind-backlog-grows

      # The lag grows while no copy of the follower runs, and while a replica of Redis is stuck. If
      # Redis loses the follower's record, the series ends, and that counts too. A replica only has
      # a copy of the record.
      - alert: CacheFollowerBehind
        expr: |
          (
            redis_cache_follower_lag_seconds > 30
            or (
              max_over_time(redis_cache_follower_lag_seconds[30m])
              unless on (job, follower) redis_cache_follower_lag_seconds
            )
          )
          unless on (job, instance) redis_instance_info{role="slave"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The change-log follower {{ $labels.follower }} of {{ $labels.instance }} is behind, or has stopped"
          runbook: docs/runbook.md#a-follower-is-behind
