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
import java.sql.Connection;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.springframework.cache.Cache;
import org.springframework.cglib.proxy.Callback;
import org.springframework.cglib.proxy.Enhancer;
import org.springframework.cglib.proxy.Factory;
import org.springframework.cglib.proxy.MethodInterceptor;
import org.springframework.cglib.proxy.MethodProxy;
import org.springframework.cglib.proxy.NoOp;
import org.springframework.core.InfrastructureProxy;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionProvider;
import org.springframework.objenesis.SpringObjenesis;
import org.springframework.transaction.support.ResourceHolder;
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

  private static final ClassValue<Optional<Class<?>>> SUBCLASSES =
      new ClassValue<>() {
        @Override
        protected Optional<Class<?>> computeValue(Class<?> type) {
          return Optional.ofNullable(subclassOf(type));
        }
      };

  private static final SpringObjenesis INSTANCES = new SpringObjenesis();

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

  /** The holder of the connection in a manager's own object for a transaction, or null. */
  public static Object resourceOf(Object transaction) {
    return Arrays.stream(transaction.getClass().getDeclaredFields())
        .filter(field -> ResourceHolder.class.isAssignableFrom(field.getType()))
        .findFirst()
        .map(field -> read(transaction, field.getName()))
        .orElse(null);
  }

  /**
   * Changes the map in which a bound session remembers rows. False if there is none to be found.
   */
  @SuppressWarnings("unchecked")
  public static boolean replaceMyBatisRows(
      Object holder, UnaryOperator<Map<Object, Object>> change) {
    Object executor = read(read(holder, "sqlSession"), "executor");
    while (executor != null && read(executor, "localCache") == null) {
      executor =
          Proxy.isProxyClass(executor.getClass())
              ? read(Proxy.getInvocationHandler(executor), "target") // A plugin.
              : read(executor, "delegate");
    }
    Object cache = read(executor, "localCache");
    if (!(read(cache, "cache") instanceof Map<?, ?> rows)) {
      return false;
    }
    ReflectionUtils.setField(
        field(cache.getClass(), "cache"), cache, change.apply((Map<Object, Object>) rows));
    return true;
  }

  /** Null if the owner is, or has no such field. */
  private static Object read(Object owner, String name) {
    Field field = owner == null ? null : ReflectionUtils.findField(owner.getClass(), name);
    return field != null && field.trySetAccessible()
        ? ReflectionUtils.getField(field, owner)
        : null;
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

  /** What a proxy does with a call. */
  public interface Around {
    Object call(Object proxy, Invoked call) throws Throwable;
  }

  /** Serves both kinds of proxy. */
  private record Handler(Object target, Around advice)
      implements InvocationHandler, MethodInterceptor {
    @Override
    public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
      Invoked call = new Invoked(target, method, arguments);
      if (call.name().equals("getWrappedObject")) {
        return target;
      }
      if (call.name().equals("equals") && method.getParameterCount() == 1) {
        return proxy == call.argument();
      }
      return method.getDeclaringClass() == Object.class ? call.proceed() : advice.call(proxy, call);
    }

    @Override
    public Object intercept(Object proxy, Method method, Object[] arguments, MethodProxy unused)
        throws Throwable {
      ReflectionUtils.makeAccessible(method);
      // A pool knows only its own connections, as when it is told to evict one.
      Arrays.setAll(
          arguments, i -> arguments[i] instanceof Connection c ? targetOf(c) : arguments[i]);
      return invoke(proxy, method, arguments);
    }
  }

  /** What is behind one of our proxies. Anything else is given back. */
  public static Object targetOf(Object object) {
    Object handler =
        object instanceof Factory generated
            ? generated.getCallback(0)
            : Proxy.isProxyClass(object.getClass()) ? Proxy.getInvocationHandler(object) : null;
    return handler instanceof Handler ours ? ours.target : object;
  }

  /**
   * A proxy of the target's own class, so that it fits wherever the target did. As an {@link
   * InfrastructureProxy} it is the same resource as its target to Spring's transactions. Null if
   * the class is final, or has a final method, which would run on the proxy's empty fields.
   */
  @SuppressWarnings("unchecked")
  public static <T> T classProxy(T target, Around advice) {
    Handler handler = new Handler(target, advice);
    if (Proxy.isProxyClass(target.getClass())) {
      return (T)
          Proxy.newProxyInstance(
              ClassUtils.getDefaultClassLoader(), asResource(target.getClass()), handler);
    }
    Factory proxy =
        (Factory) SUBCLASSES.get(target.getClass()).map(INSTANCES::newInstance).orElse(null);
    if (proxy != null) {
      proxy.setCallbacks(new Callback[] {handler, NoOp.INSTANCE});
    }
    return (T) proxy;
  }

  private static Class<?>[] asResource(Class<?> type) {
    return Stream.concat(Stream.of(InfrastructureProxy.class), Stream.of(INTERFACES.get(type)))
        .filter(each -> each != Factory.class)
        .distinct()
        .toArray(Class<?>[]::new);
  }

  private static Class<?> subclassOf(Class<?> type) {
    Class<?> parent = ClassUtils.getUserClass(type);
    if (Arrays.stream(parent.getMethods())
        .anyMatch(
            method ->
                Modifier.isFinal(method.getModifiers())
                    && method.getDeclaringClass() != Object.class)) {
      return null;
    }
    Enhancer subclass = new Enhancer();
    subclass.setSuperclass(parent);
    subclass.setInterfaces(asResource(type));
    subclass.setClassLoader(ClassUtils.getDefaultClassLoader());
    subclass.setCallbackTypes(new Class<?>[] {MethodInterceptor.class, NoOp.class});
    subclass.setCallbackFilter(method -> method.getName().equals("finalize") ? 1 : 0);
    try {
      return subclass.createClass();
    } catch (RuntimeException finalOrHidden) {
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
    return Proxy.newProxyInstance(
        type.getClassLoader(), INTERFACES.get(type), new Handler(target, advice));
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
    Around report =
        (proxy, call) -> {
          if (call.method().isDefault()) {
            return InvocationHandler.invokeDefault(proxy, call.method(), call.arguments());
          }
          var found = check.get();
          return build.invoke(
              details.invoke(status.invoke(null, found.getKey()), found.getValue()));
        };
    return Proxy.newProxyInstance(
        INDICATOR.getClassLoader(), new Class<?>[] {INDICATOR}, new Handler(check, report));
  }

  /** Calls Actuator's {@code CacheMetricsRegistrar}, which Boot 4 has moved. */
  public static void measure(Object registrar, Cache cache, Object[] tags) {
    Method bind = method(registrar.getClass(), "bindCacheToRegistry", Cache.class, tags.getClass());
    ReflectionUtils.invokeMethod(bind, registrar, cache, tags);
  }
}
