# Only settings that release 0.1.0 had.
cacheguard:
  defaults:
    ttl: 1h
    lock-ttl: 10m
    max-wait: 2m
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
