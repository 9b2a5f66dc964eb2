cacheguard:
  defaults:
    ttl: 1h
    lock-ttl: 10m
    max-wait: 2m
    backoff: 10m
    ignored-exceptions: java.io.EOFException
  caches:
    products:
      jitter: 50%
      null-ttl: 5m
    hotItems:
      ttl: 1ms
      stale: 1h
    feeds:
      ttl: 1ms
      stale: 1h
      background-refresh: true
    impatient:
      max-wait: 20ms
      when-shed: fail
    strict:
      when-shed: fail
    selective:
      failure-exceptions: java.sql.SQLException
    product:detail:
      ttl: 7h
    renewed:
      lock-ttl: 1s
    forgiving:
      backoff: 0
    lagging:
      lag: 30m
    patient:
      max-wait: 1h
    early:
      early: 2h
    tagged:
      tags:
        - "'id:' + #id"
        - "#result.![ 'word:' + #this ]"
    words:
      evict-tags: "'word:' + #key"
    versioned:
      version: "#result"
      evict-version: "#row"
    softened:
      stale: 1h
      evict-stale: 1h
    repeated:
      evict-again: 50ms
    bulk:
      clear-by: tag
    guarded:
      guard: known-ids
      guard-item: "'item:' + #id"
    near:
      local-size: 100
