package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.spring.connect.Connectors;
import cacheguard.spring.database.Transactions;
import java.util.Collection;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationListener;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.ClassUtils;

/**
 * One client for each connection factory. They disconnect just before the factories stop, and close
 * last of all, since Redisson's goes on serving tasks that finish and beans that are destroyed.
 */
final class Clients
    implements SmartLifecycle, ApplicationListener<ContextClosedEvent>, AutoCloseable {
  /** Null without Micrometer. */
  final Metrics metrics =
      ClassUtils.isPresent("io.micrometer.core.instrument.MeterRegistry", null)
          ? new Metrics()
          : null;

  private final Map<RedisConnectionFactory, Cacheguard> clients = new ConcurrentHashMap<>();
  private final ApplicationContext context;
  private volatile boolean running;
  private volatile boolean closing;

  Clients(ApplicationContext context) {
    this.context = context;
  }

  /** Throws an {@link IllegalArgumentException} that says why, if the factory cannot be used. */
  Cacheguard on(RedisConnectionFactory factory) {
    return clients.computeIfAbsent(
        factory,
        same -> {
          Cacheguard.Builder builder =
              Cacheguard.on(Connectors.of(factory))
                  .transactions(Transactions::view)
                  .shedException(CacheShedException::new);
          return (metrics == null ? builder : builder.listener(metrics.listener)).build();
        });
  }

  Collection<Cacheguard> all() {
    return clients.values();
  }

  @Override
  public void onApplicationEvent(ContextClosedEvent event) {
    closing |= event.getApplicationContext() == context;
  }

  @Override
  public int getPhase() {
    return 1;
  }

  @Override
  public void start() {
    running = true;
  }

  /** A context that is only stopped may be started again, and its clients then connect anew. */
  @Override
  public void stop() {
    running = false;
    if (closing) {
      all().forEach(Cacheguard::stopJobs);
    }
    all().forEach(Cacheguard::disconnect);
  }

  @Override
  public boolean isRunning() {
    return running;
  }

  @Override
  public void close() {
    all().forEach(Cacheguard::close);
  }
}
