server:
  address: 127.0.0.1
  port: ${PORT:8080}
spring:
  datasource:
    url: jdbc:postgresql://127.0.0.1:${POSTGRES_PORT}/postgres
    username: shop
  sql.init.mode: always
  jpa.open-in-view: true
  threads.virtual.enabled: true # on Java 21 and later
  data.redis:
    host: 127.0.0.1
    port: ${REDIS_PORT}
    timeout: 5s
  cache.redis.time-to-live: 10m
management:
  endpoints.web.exposure.include: health, metrics
  endpoint.health.show-details: always

# How long each query pretends to take, so that there is time to see a race.
shop.query-time: 500ms

cacheguard:
  defaults:
    jitter: 20%
  caches:
    products:
      guard: product-ids
      local-size: 1000
      evict-tags: "'product:' + #key"
    categories:
      tags:
        - "'category:' + #name"
        - "#result.![ 'product:' + id ]"
    bestsellers:
      ttl: 2s
      stale: 1h
      background-refresh: true
