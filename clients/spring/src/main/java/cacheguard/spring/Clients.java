package cacheguard.spring;

import cacheguard.Cacheguard;
import java.util.Collection;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationListener;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** One client for each connection factory. They are closed just before the factories stop. */
final class Clients
    implements SmartLifecycle, ApplicationListener<ContextClosedEvent>, AutoCloseable {
  final Metrics metrics = Metrics.ifMicrometerIsPresent();

  private final Map<LettuceConnectionFactory, Cacheguard> clients = new ConcurrentHashMap<>();
  private final ApplicationContext context;
  private volatile boolean running;
  private volatile boolean closing;

  Clients(ApplicationContext context) {
    this.context = context;
  }

  static String needsLettuce(Object factory) {
    String client = factory.getClass().getSimpleName();
    return "Cacheguard needs Lettuce, not a %s. %s."
        .formatted(
            client,
            client.contains("Jedis")
                ? "Set spring.data.redis.client-type=lettuce, or replace that bean with a LettuceConnectionFactory"
                : "Declare a LettuceConnectionFactory bean, and set spring.cache.type=redis");
  }

  Cacheguard on(LettuceConnectionFactory factory) {
    return clients.computeIfAbsent(
        factory,
        same -> {
          Cacheguard.Builder builder =
              Cacheguard.onFactory(factory).shedException(CacheShedException::new);
          return (metrics == null ? builder : builder.listener(metrics.listener())).build();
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
      close();
    } else {
      all().forEach(Cacheguard::disconnect);
    }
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
