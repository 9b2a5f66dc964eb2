package cacheguard.spring;

import cacheguard.spring.settings.Formula;
import cacheguard.spring.settings.Formula.Input;
import java.lang.reflect.Method;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.IntStream;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.core.CollectionFactory;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.expression.Expression;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.util.Assert;

/** A method with {@link CacheableAll}: where its ids go in, and how its rows come out. */
final class BatchMethod {
  private static final List<Class<?>> COLLECTIONS =
      List.of(List.class, Set.class, Collection.class, Iterable.class);

  final CacheableAll annotation;
  final String cacheManager;
  private final Method method;
  private final int position;
  private final Formula key;
  private final Expression rowId;

  /** Null if the method has no such annotation. Throws if it cannot work. */
  static BatchMethod of(Method method, Class<?> type) {
    CacheableAll found = AnnotatedElementUtils.findMergedAnnotation(method, CacheableAll.class);
    return found == null ? null : new BatchMethod(method, type, found);
  }

  private BatchMethod(Method method, Class<?> type, CacheableAll annotation) {
    this.annotation = annotation;
    this.method = method;
    Class<?>[] types = method.getParameterTypes();
    int[] ids = IntStream.range(0, types.length).filter(i -> isCollection(types[i])).toArray();
    require(ids.length == 1, "needs exactly one List, Set, Collection or Iterable of ids");
    require(
        returnsMap() || isCollection(method.getReturnType()),
        "must return a Map, List, Set, Collection or Iterable");
    require(
        types.length == 1 || !annotation.key().isBlank(),
        "has more arguments than its ids, so it needs a key, such as \"#language + ':' + #id\"");
    CacheConfig shared = AnnotatedElementUtils.findMergedAnnotation(type, CacheConfig.class);
    boolean inherits = shared != null && annotation.cacheManager().isEmpty();
    cacheManager = inherits ? shared.cacheManager() : annotation.cacheManager();
    require(
        !inherits || shared.cacheResolver().isEmpty(),
        "cannot use its class's cacheResolver, so it needs a cacheManager");
    require(
        shared == null || shared.keyGenerator().isEmpty() || !annotation.key().isBlank(),
        "cannot use its class's keyGenerator, so it needs a key");
    position = ids[0];
    key = annotation.key().isBlank() ? null : new Formula("@CacheableAll's key", annotation.key());
    if (key != null) {
      require(key.uses("id") && !key.uses("result"), "needs a key with #id, and without #result");
      key.check(method, true);
    }
    rowId = new SpelExpressionParser().parseExpression(annotation.rowId());
  }

  private static boolean isCollection(Class<?> type) {
    return COLLECTIONS.contains(type);
  }

  private boolean returnsMap() {
    return method.getReturnType() == Map.class;
  }

  private void require(boolean condition, String message) {
    Assert.state(condition, () -> "@CacheableAll on " + method + " " + message);
  }

  /** The call's ids, in order and once each, with their keys. */
  Map<Object, Input> inputs(MethodInvocation call) {
    Map<Object, Input> inputs = new LinkedHashMap<>();
    if (call.getArguments()[position] instanceof Iterable<?> ids) {
      for (Object id : ids) {
        Object own = key == null || id == null ? id : key.value(new Input(call, id, id), null);
        if (own != null) {
          inputs.put(id, new Input(call, own, id));
        }
      }
    }
    return inputs;
  }

  /** Runs the method for these ids, and gives its rows by id. */
  Map<Object, Object> load(MethodInvocation call, Set<Object> ids) {
    Object[] arguments = call.getArguments().clone();
    arguments[position] = collection(method.getParameterTypes()[position], ids);
    Object returned;
    try {
      returned = ((ProxyMethodInvocation) call).invocableClone(arguments).proceed();
    } catch (Throwable thrown) {
      throw new ThrowableWrapper(thrown);
    }
    Map<Object, Object> rows = new LinkedHashMap<>();
    if (returned instanceof Map<?, ?> byId) {
      rows.putAll(byId);
    } else if (returned != null) {
      for (Object row : (Iterable<?>) returned) {
        if (row != null && rows.put(rowId.getValue(row), row) != null) {
          throw mismatch("two rows", rowId.getValue(row));
        }
      }
    }
    for (Object id : rows.keySet()) {
      if (!ids.contains(id)) {
        throw mismatch("a row that it was not asked for,", id);
      }
    }
    return rows;
  }

  /** It is the method's mistake, so no error handler may take it for a fault of Redis. */
  private ThrowableWrapper mismatch(String what, Object id) {
    return new ThrowableWrapper(
        new IllegalStateException(
            "%s returned %s with the id %s (%s)"
                .formatted(method, what, id, id == null ? null : id.getClass().getName())));
  }

  /** The rows, in the method's return type. */
  Object result(Map<Object, Object> rows) {
    rows.values().removeIf(Objects::isNull);
    return returnsMap() ? rows : collection(method.getReturnType(), rows.values());
  }

  private static Collection<Object> collection(Class<?> type, Collection<Object> items) {
    Collection<Object> all =
        CollectionFactory.createCollection(type == Set.class ? type : List.class, items.size());
    all.addAll(items);
    return all;
  }
}
