package cacheguard.spring;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.AopConfigException;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.aop.support.NameMatchMethodPointcutAdvisor;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/**
 * All that the adapter reaches by reflection. Each member is looked up when this class is loaded,
 * so a version of Spring that lacks one stops the start, and not a request.
 */
final class Internals {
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

  /** What a subclass may override and still be guarded, since the methods above reach it. */
  private static final List<String> FORMAT =
      List.of(
          NAME.getName(),
          KEY.getName(),
          ENCODE.getName(),
          DECODE.getName(),
          "convertKey",
          "toString");

  private Internals() {}

  /** Does nothing but load this class. */
  static void check() {}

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
  static RedisConnectionFactory factoryOf(RedisCacheWriter writer) {
    return writer.getClass() == WRITER
        ? (RedisConnectionFactory) ReflectionUtils.getField(FACTORY, writer)
        : null;
  }

  static String name(RedisCache cache, Object key) {
    return (String) ReflectionUtils.invokeMethod(NAME, cache, key);
  }

  static byte[] key(RedisCache cache, String name) {
    return (byte[]) ReflectionUtils.invokeMethod(KEY, cache, name);
  }

  static byte[] encode(RedisCache cache, Object value) {
    return (byte[]) ReflectionUtils.invokeMethod(ENCODE, cache, value);
  }

  static Object decode(RedisCache cache, byte[] bytes) {
    return ReflectionUtils.invokeMethod(DECODE, cache, (Object) bytes);
  }

  /** The methods that a subclass overrides, other than those that make keys and values. */
  static Set<String> overriddenBehaviour(RedisCache cache) {
    Set<String> names = new TreeSet<>();
    for (Class<?> type = cache.getClass(); type != RedisCache.class; type = type.getSuperclass()) {
      for (Method own : type.getDeclaredMethods()) {
        Method inherited =
            ReflectionUtils.findMethod(RedisCache.class, own.getName(), own.getParameterTypes());
        if (inherited != null && !Modifier.isPrivate(inherited.getModifiers())) {
          names.add(own.getName());
        }
      }
    }
    FORMAT.forEach(names::remove);
    return names;
  }

  /**
   * A proxy of the target's own class, so that it fits wherever the target did. It has the marker
   * interface, and the advice around the methods of that name. Null if the class is final, or has a
   * final method, which would run on the proxy's empty fields.
   */
  static Object subclassProxy(
      Object target, Class<?> marker, String methodName, MethodInterceptor advice) {
    if (Arrays.stream(ClassUtils.getUserClass(target).getMethods())
        .filter(method -> method.getDeclaringClass() != Object.class)
        .anyMatch(method -> Modifier.isFinal(method.getModifiers()) && !isProxy(target))) {
      return null;
    }
    var advisor = new NameMatchMethodPointcutAdvisor(advice);
    advisor.setMappedName(methodName);
    ProxyFactory factory = new ProxyFactory(target);
    factory.setProxyTargetClass(true);
    factory.addInterface(marker);
    factory.addAdvisor(advisor);
    try {
      return factory.getProxy(target.getClass().getClassLoader());
    } catch (AopConfigException finalClass) {
      return null;
    }
  }

  private static boolean isProxy(Object target) {
    return java.lang.reflect.Proxy.isProxyClass(target.getClass());
  }
}
