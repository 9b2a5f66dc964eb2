package cacheguard.spring.reflect;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.codec.RedisCodec;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.RawTargetAccess;
import org.springframework.aop.framework.AopConfigException;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import org.springframework.cache.Cache;
import org.springframework.core.InfrastructureProxy;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionProvider;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import redis.clients.jedis.UnifiedJedis;

/**
 * All that the adapter reaches by reflection. Each member is looked up when this class is loaded,
 * so a version of Spring that lacks one stops the start, and not a request.
 */
public final class Internals {
  private static final Class<?> WRITER =
      ClassUtils.resolveClassName(
          "org.springframework.data.redis.cache.DefaultRedisCacheWriter",
          RedisCache.class.getClassLoader());
  private static final Field FACTORY = field(WRITER, "connectionFactory");
  private static final Method NAME = method(RedisCache.class, "createCacheKey", Object.class);
  private static final Method KEY = method(RedisCache.class, "serializeCacheKey", String.class);
  private static final Method ENCODE =
      method(RedisCache.class, "serializeCacheValue", Object.class);
  private static final Method DECODE =
      method(RedisCache.class, "deserializeCacheValue", byte[].class);

  /** Loaded when a client is made on Lettuce's factory, since the other two do without Lettuce. */
  public static final class OfLettuce {
    private static final Field NODES = field(LettuceConnectionFactory.class, "configuration");
    private static final Method PROVIDER =
        method(
            LettuceConnectionFactory.class,
            "doCreateConnectionProvider",
            AbstractRedisClient.class,
            RedisCodec.class);

    private OfLettuce() {}

    public static Object nodesOf(LettuceConnectionFactory factory) {
      return ReflectionUtils.getField(NODES, factory);
    }

    /** Only this knows the factory's settings for a primary and its replicas. */
    public static LettuceConnectionProvider providerOf(LettuceConnectionFactory factory) {
      return (LettuceConnectionProvider)
          ReflectionUtils.invokeMethod(
              PROVIDER, factory, factory.getRequiredNativeClient(), ByteArrayCodec.INSTANCE);
    }
  }

  private static final class OfJedis {
    static final Field PROVIDER = field(UnifiedJedis.class, "provider");
  }

  /** What a subclass may override and still be guarded, since the methods above reach it. */
  private static final List<String> FORMAT =
      List.of(
          NAME.getName(),
          KEY.getName(),
          ENCODE.getName(),
          DECODE.getName(),
          "convertKey",
          "toString");

  /** Boot 3 and 4 have it in different packages. */
  private static final Class<?> INDICATOR =
      Stream.of("actuate.health", "health.contributor")
          .map(place -> "org.springframework.boot." + place + ".HealthIndicator")
          .filter(name -> ClassUtils.isPresent(name, null))
          .findFirst()
          .map(name -> ClassUtils.resolveClassName(name, null))
          .orElse(null);

  private static final ClassValue<Class<?>[]> INTERFACES =
      new ClassValue<>() {
        @Override
        protected Class<?>[] computeValue(Class<?> type) {
          return publicInterfaces(type).distinct().toArray(Class<?>[]::new);
        }
      };

  private Internals() {}

  private static Stream<Class<?>> publicInterfaces(Class<?> type) {
    boolean usable =
        type.isInterface()
            && Modifier.isPublic(type.getModifiers())
            && !type.isSealed()
            && type.getModule().isExported(type.getPackageName());
    return usable
        ? Stream.of(type)
        : Stream.concat(Stream.ofNullable(type.getSuperclass()), Stream.of(type.getInterfaces()))
            .flatMap(Internals::publicInterfaces);
  }

  /** Does nothing but load this class. */
  public static void check() {}

  private static Field field(Class<?> type, String name) {
    Field field = found(ReflectionUtils.findField(type, name), type, name);
    field.setAccessible(true);
    return field;
  }

  private static Method method(Class<?> type, String name, Class<?>... parameters) {
    Method method = found(ReflectionUtils.findMethod(type, name, parameters), type, name);
    method.setAccessible(true);
    return method;
  }

  private static <T> T found(T member, Class<?> type, String name) {
    if (member == null) {
      throw new IllegalStateException(
          "Cacheguard does not know this version of %s, which has no %s. Set cacheguard.enabled=false."
              .formatted(type.getName(), name));
    }
    return member;
  }

  /** Null unless the writer is Spring's own. */
  public static RedisConnectionFactory factoryOf(RedisCacheWriter writer) {
    return writer.getClass() == WRITER
        ? (RedisConnectionFactory) ReflectionUtils.getField(FACTORY, writer)
        : null;
  }

  /** A Jedis client's source of connections, which only some of its subclasses reveal. */
  public static Object connectionsOf(Object unifiedJedis) {
    return ReflectionUtils.getField(OfJedis.PROVIDER, unifiedJedis);
  }

  public static String name(RedisCache cache, Object key) {
    return (String) ReflectionUtils.invokeMethod(NAME, cache, key);
  }

  public static byte[] key(RedisCache cache, String name) {
    return (byte[]) ReflectionUtils.invokeMethod(KEY, cache, name);
  }

  public static byte[] encode(RedisCache cache, Object value) {
    return (byte[]) ReflectionUtils.invokeMethod(ENCODE, cache, value);
  }

  public static Object decode(RedisCache cache, byte[] bytes) {
    return ReflectionUtils.invokeMethod(DECODE, cache, (Object) bytes);
  }

  /** The methods that a subclass overrides or adds, other than those that make keys and values. */
  public static Set<String> ownBehaviour(RedisCache cache) {
    Set<String> names = new TreeSet<>();
    for (Class<?> type = cache.getClass(); type != RedisCache.class; type = type.getSuperclass()) {
      for (Method own : type.getDeclaredMethods()) {
        Method inherited =
            ReflectionUtils.findMethod(RedisCache.class, own.getName(), own.getParameterTypes());
        // A public method of its own means that code casts the cache to this class.
        if (inherited != null || Modifier.isPublic(own.getModifiers())) {
          names.add(own.getName());
        }
      }
    }
    FORMAT.forEach(names::remove);
    return names;
  }

  /** A call that a proxy has been given. */
  public record Invoked(Object target, Method method, Object[] arguments) {
    public String name() {
      return method.getName();
    }

    /** The first argument, or null. */
    public Object argument() {
      return arguments == null || arguments.length == 0 ? null : arguments[0];
    }

    public Object proceed() throws Throwable {
      try {
        return method.invoke(target, arguments);
      } catch (InvocationTargetException e) {
        throw e.getCause();
      }
    }
  }

  /** Without {@link RawTargetAccess}, Spring would swap the returned target for the proxy. */
  public interface StandIn extends InfrastructureProxy, RawTargetAccess {
    @Override
    Object getWrappedObject();
  }

  /** What a proxy does with a call. */
  public interface Around {
    Object call(Object proxy, Invoked call) throws Throwable;
  }

  /**
   * A proxy of the target's own class, so that it fits wherever the target did, with the advice
   * around the chosen methods. As an {@link InfrastructureProxy} it is the same resource as its
   * target to Spring's transactions. Null if the class is final, or has a final method, which would
   * run on the proxy's empty fields.
   */
  @SuppressWarnings("unchecked")
  public static <T> T subclassProxy(T target, Predicate<Method> chosen, Around advice) {
    boolean hasFinalMethod =
        Arrays.stream(ClassUtils.getUserClass(target).getMethods())
            .filter(method -> method.getDeclaringClass() != Object.class)
            .anyMatch(method -> Modifier.isFinal(method.getModifiers()));
    if (hasFinalMethod && !Proxy.isProxyClass(target.getClass())) {
      return null;
    }
    MethodInterceptor around =
        call -> {
          Method method = call.getMethod();
          if (InfrastructureProxy.class.isAssignableFrom(method.getDeclaringClass())) {
            return target;
          }
          ReflectionUtils.makeAccessible(method);
          Object proxy = ((ProxyMethodInvocation) call).getProxy();
          return advice.call(proxy, new Invoked(target, method, call.getArguments()));
        };
    // Only a pointcut is told of a bridge method: the advice is given the one behind it.
    var advisor =
        new StaticMethodMatcherPointcutAdvisor(around) {
          @Override
          public boolean matches(Method method, Class<?> type) {
            return chosen.test(method) || method.getName().equals("getWrappedObject");
          }
        };
    ProxyFactory factory = new ProxyFactory(target);
    factory.setProxyTargetClass(true);
    factory.addInterface(StandIn.class);
    factory.addAdvisor(advisor);
    try {
      return (T) factory.getProxy();
    } catch (AopConfigException finalClass) {
      return null;
    }
  }

  /** Lets code that reads a bean's fields by reflection find them in its proxy. */
  public static void copyFields(Object target, Object proxy) {
    Class<?> type = ClassUtils.getUserClass(target);
    if (type.isInstance(proxy) && !Proxy.isProxyClass(type)) {
      ReflectionUtils.doWithFields(
          type,
          field -> field.set(proxy, field.get(target)),
          field -> ReflectionUtils.COPYABLE_FIELDS.matches(field) && field.trySetAccessible());
    }
  }

  /** A proxy with all the target's public interfaces, such as a JDBC driver's own. */
  public static Object interfaceProxy(Object target, Around advice) {
    Class<?> type = target.getClass();
    return proxy(type.getClassLoader(), INTERFACES.get(type), target, advice);
  }

  private static Object proxy(ClassLoader loader, Class<?>[] types, Object target, Around advice) {
    return Proxy.newProxyInstance(
        loader,
        types,
        (proxy, method, arguments) -> {
          Invoked call = new Invoked(target, method, arguments);
          if (method.getDeclaringClass() != Object.class) {
            return advice.call(proxy, call);
          }
          return call.name().equals("equals") ? proxy == call.argument() : call.proceed();
        });
  }

  /** Actuator's interface, or null without Actuator. */
  public static Class<?> healthIndicatorType() {
    return INDICATOR;
  }

  /** An indicator that reports a status and its details. */
  public static Object healthIndicator(Supplier<Map.Entry<String, Map<String, ?>>> check) {
    Class<?> health = method(INDICATOR, "health").getReturnType();
    Method status = method(health, "status", String.class);
    Method details = method(status.getReturnType(), "withDetails", Map.class);
    Method build = method(status.getReturnType(), "build");
    return proxy(
        INDICATOR.getClassLoader(),
        new Class<?>[] {INDICATOR},
        check,
        (proxy, call) -> {
          if (call.method().isDefault()) {
            return InvocationHandler.invokeDefault(proxy, call.method(), call.arguments());
          }
          var found = check.get();
          return build.invoke(
              details.invoke(status.invoke(null, found.getKey()), found.getValue()));
        });
  }

  /** Calls Actuator's {@code CacheMetricsRegistrar}, which Boot 4 has moved. */
  public static void measure(Object registrar, Cache cache, Object[] tags) {
    Method bind = method(registrar.getClass(), "bindCacheToRegistry", Cache.class, tags.getClass());
    ReflectionUtils.invokeMethod(bind, registrar, cache, tags);
  }
}
