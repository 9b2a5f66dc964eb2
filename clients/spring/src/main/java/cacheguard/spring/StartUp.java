package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.spring.caches.CacheguardCache;
import cacheguard.spring.caches.Entries;
import cacheguard.spring.caches.Entries.Usage;
import cacheguard.spring.calls.GuardingInterceptor;
import cacheguard.spring.settings.CacheguardProperties;
import cacheguard.spring.settings.Policy;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.NoSuchBeanDefinitionException;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.cache.support.NoOpCache;
import org.springframework.context.ApplicationContext;
import org.springframework.core.KotlinDetector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Names, before the first request, whatever is not going to work as the application expects. */
final class StartUp implements SmartInitializingSingleton {
  private static final Log LOG = LogFactory.getLog(StartUp.class);

  private final CacheguardCaches caches;
  private final Clients clients;
  private final CacheguardProperties properties;
  private final ConfigurableListableBeanFactory beans;
  private final Set<String> outOfReach = new TreeSet<>();

  StartUp(
      CacheguardCaches caches,
      Clients clients,
      CacheguardProperties properties,
      ApplicationContext context) {
    this.caches = caches;
    this.clients = clients;
    this.properties = properties;
    this.beans = (ConfigurableListableBeanFactory) context.getAutowireCapableBeanFactory();
  }

  @Override
  public void afterSingletonsInstantiated() {
    Collection<CacheManager> managers = beans.getBeansOfType(CacheManager.class).values();
    beans.getBeansOfType(CacheAspectSupport.class).values().forEach(this::checkAnnotations);
    managers.forEach(all -> List.copyOf(all.getCacheNames()).forEach(name -> cache(all, name)));
    if (!outOfReach.isEmpty()) {
      LOG.warn(
          "Caches %s are not guarded, and work as before: none is a RedisCache"
              .formatted(outOfReach));
    }
    checkSettings();
    clients.all().forEach(this::checkServer);
    if (clients.metrics != null) {
      clients.metrics.publish(beans, (manager, name) -> CacheguardCache.in(cache(manager, name)));
    }
  }

  /** Null if the manager has no such cache, or needs a caller to say which, as for a tenant. */
  private Cache cache(CacheManager manager, String name) {
    Cache cache;
    try {
      cache = manager.getCache(name);
    } catch (Policy.Refusal badSetting) {
      throw badSetting;
    } catch (RuntimeException e) {
      LOG.info("Cache '%s' will be checked when it is first used: %s".formatted(name, e));
      return null;
    }
    return caches.guard(cache, name);
  }

  private void checkAnnotations(CacheAspectSupport aspect) {
    if (!(aspect instanceof GuardingInterceptor)) {
      LOG.warn(
          "Only methods with sync = true are guarded: annotations are handled by a %s, not by Spring's own CacheInterceptor"
              .formatted(aspect.getClass().getName()));
    }
    CacheOperationSource source = aspect.getCacheOperationSource();
    for (Class<?> type : beanClasses()) {
      if (source.isCandidateClass(type)) {
        for (Method method : methodsOf(type)) {
          Collection<CacheOperation> operations = source.getCacheOperations(method, type);
          if (operations != null) {
            operations.forEach(operation -> check(operation, method));
          }
          BatchMethod batch = BatchMethod.of(method, type);
          if (batch != null) {
            check(batch, method);
          }
        }
      }
    }
  }

  private static Method[] methodsOf(Class<?> type) {
    try {
      return ReflectionUtils.getUniqueDeclaredMethods(type);
    } catch (IllegalStateException e) {
      LOG.debug("A lazy bean names a class that is absent", e);
      return new Method[0];
    }
  }

  private Set<Class<?>> beanClasses() {
    Set<Class<?>> types = new HashSet<>();
    for (String name : beans.getBeanDefinitionNames()) {
      Object bean = beans.getSingleton(name);
      boolean isMade = bean != null && !(bean instanceof FactoryBean);
      if (isMade
          && !AopUtils.isAopProxy(bean)
          && bean.getClass().getName().startsWith("org.springframework.")) {
        continue; // These are many, and an annotated one would have a proxy.
      }
      Class<?> type = isMade ? AopProxyUtils.ultimateTargetClass(bean) : beans.getType(name, false);
      if (type != null && Proxy.isProxyClass(type)) {
        types.addAll(List.of(type.getInterfaces())); // A repository or a mapper has no class.
      } else if (type != null) {
        types.add(ClassUtils.getUserClass(type));
      }
    }
    return types;
  }

  /** Also makes the operation's caches, so that they are checked and measured from the start. */
  private void check(CacheOperation operation, Method method) {
    boolean clears = operation instanceof CacheEvictOperation evict && evict.isCacheWide();
    for (String name : operation.getCacheNames()) {
      Usage usage = caches.usage(name);
      usage.hasLoaders |= operation instanceof CacheableOperation;
      usage.isPutTo |= operation instanceof CachePutOperation;
      usage.isCleared |= clears;
      CacheguardCache cache =
          operation.getCacheResolver().isEmpty()
              ? guarded(operation.getCacheManager(), name)
              : null;
      if (cache == null) {
        continue;
      }
      cache.entries.policy.check(operation, method);
      if (clears && !cache.updates.canClear()) {
        LOG.warn(
            "Cache '%s' has no key prefix, so allEntries will fail in %s. Set its clear-by to tag."
                .formatted(cache.getName(), method));
      }
      if (operation instanceof CacheableOperation read
          && !read.isSync()
          && KotlinDetector.isSuspendingFunction(method)) {
        LOG.warn(method + " is not guarded: a suspending function needs sync = true");
      }
    }
  }

  private void check(BatchMethod batch, Method method) {
    caches.usage(batch.annotation.value()).hasLoaders = true;
    CacheguardCache cache = guarded(batch.cacheManager, batch.annotation.value());
    if (cache != null) {
      cache.entries.policy.check(null, method);
    }
  }

  /** Null if the cache is not guarded, or cannot be known yet. */
  private CacheguardCache guarded(String manager, String name) {
    Cache cache;
    try {
      cache = cache(caches.manager(manager), name);
    } catch (NoSuchBeanDefinitionException e) {
      return null; // Spring reports it if the method is ever called.
    }
    if (cache != null
        && !(CacheguardCache.undecorated(cache) instanceof RedisCache)
        && !(cache instanceof NoOpCache)) {
      outOfReach.add(name + " (" + cache.getClass().getSimpleName() + ")");
    }
    return CacheguardCache.in(cache);
  }

  private void checkSettings() {
    Set<String> names = names(entries -> true);
    names.addAll(caches.usedNames());
    for (String key : properties.caches().keySet()) {
      List<String> users =
          names.stream().filter(name -> key.equals(properties.keyFor(name))).toList();
      Assert.state(
          users.size() <= 1,
          () ->
              "cacheguard.caches.%s could mean any of %s: give each its own settings, with its name in brackets"
                  .formatted(key, users));
      if (!key.equals(properties.keyFor(CacheAside.NAME))
          && names.stream().flatMap(CacheguardProperties::spellings).noneMatch(key::equals)) {
        LOG.warn(
            "cacheguard.caches.%s is for a cache that no annotation or configuration names. The caches are %s."
                .formatted(key, names));
      }
    }
  }

  private void checkServer(Cacheguard client) {
    ModuleHealth health = ModuleHealth.of(client);
    switch (health.state()) {
      case MISSING ->
          throw new IllegalStateException(
              health.detail() + ", or set cacheguard.enabled=false to use Spring's own cache");
      case UNREACHABLE ->
          LOG.warn("Could not check that Redis has the Cacheguard module: " + health.detail());
      default -> {
        client.beginHistory();
        LOG.info("Cacheguard guards the caches " + names(entries -> entries.client == client));
      }
    }
  }

  private Set<String> names(Predicate<Entries> which) {
    Set<String> names = new TreeSet<>();
    for (CacheguardCache cache : caches.guarded()) {
      if (which.test(cache.entries)) {
        names.add(cache.getName());
      }
    }
    return names;
  }
}
