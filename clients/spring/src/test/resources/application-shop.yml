spring.config.import: classpath:application-released.yml
cacheguard:
  caches:
    strict:
      when-shed: fail
    selective:
      failure-exceptions: java.sql.SQLException
    product:detail:
      ttl: 7h
    renewed:
      lock-ttl: 1s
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
