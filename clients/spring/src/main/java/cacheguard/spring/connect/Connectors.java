package cacheguard.spring.connect;

import cacheguard.redis.Connector;
import java.util.List;
import java.util.stream.Stream;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Finds the connector for a factory. It goes by name, as an application has only one client. */
public final class Connectors implements Connector.Provider {
  private static final String SPRING = "org.springframework.data.redis.connection.";

  /**
   * The factory need not have been started.
   *
   * @throws IllegalArgumentException with the reason, if it cannot be used
   */
  public static Connector of(RedisConnectionFactory factory) {
    return new Connectors().connectorFor(factory);
  }

  @Override
  public Connector connectorFor(Object factory) {
    List<String> types =
        Stream.<Class<?>>iterate(factory.getClass(), type -> type != null, Class::getSuperclass)
            .map(Class::getName)
            .toList();
    if (types.contains(SPRING + "lettuce.LettuceConnectionFactory")) {
      return LettuceFactory.of(factory);
    }
    if (types.contains(SPRING + "jedis.JedisConnectionFactory")) {
      return JedisFactory.of(factory);
    }
    if (types.contains("org.redisson.spring.data.connection.RedissonConnectionFactory")) {
      return RedissonFactory.of(factory);
    }
    throw new IllegalArgumentException(
        "Cacheguard needs the connection factory of Lettuce, Jedis or Redisson, not a "
            + types.get(0));
  }
}
