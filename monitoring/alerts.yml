# Prometheus alert rules, per server, for redis_exporter with exporter.lua.
groups:
  - name: cacheguard
    rules:
      # busy is left out: a caller that asks again would be counted many times.
      - alert: CacheHitRatioLow
        expr: |
          sum without (key) (rate(redis_script_values{key=~"cache_(hit|stale|absent)"}[5m]))
          / (sum without (key) (rate(redis_script_values{key=~"cache_(hit|stale|absent|miss|shed)"}[5m])) > 1)
          < 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} serves only {{ $value | humanizePercentage }} of reads from the cache"

      - alert: CacheMemoryHigh
        expr: redis_memory_used_bytes / (redis_memory_max_bytes > 0) > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of maxmemory"

      - alert: CacheLocksRunningOut
        expr: |
          sum without (key) (rate(redis_script_values{key="cache_locks_run_out"}[5m]))
          / sum without (key) (rate(redis_script_values{key="cache_locks_granted"}[5m]))
          > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the locks on {{ $labels.instance }} run out before their load ends"

      - alert: CacheShedding
        expr: sum without (key) (rate(redis_script_values{key="cache_shed"}[2m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} keeps shedding reads to protect the database"

      - alert: CacheGuardOpen
        expr: sum without (key) (rate(redis_script_values{key="cache_guard_open"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A filter on {{ $labels.instance }} is letting every item through"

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
