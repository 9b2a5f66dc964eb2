package cacheguard.spring;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Map;
import java.util.stream.Stream;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotatedTypeMetadata;
import org.springframework.util.ClassUtils;

/** Makes Actuator's indicator by reflection, since Boot 3 and 4 have it in different packages. */
record HealthIndicatorFactory(ObjectProvider<Clients> clients) implements FactoryBean<Object> {
  /** Null without Actuator. */
  private static final Class<?> INDICATOR =
      Stream.of("actuate.health", "health.contributor")
          .map(place -> "org.springframework.boot." + place + ".HealthIndicator")
          .filter(name -> ClassUtils.isPresent(name, null))
          .findFirst()
          .map(name -> ClassUtils.resolveClassName(name, null))
          .orElse(null);

  /** Follows the properties that turn Boot's own indicators off. */
  static final class Wanted implements Condition {
    @Override
    public boolean matches(ConditionContext context, AnnotatedTypeMetadata bean) {
      Environment settings = context.getEnvironment();
      boolean usual =
          settings.getProperty("management.health.defaults.enabled", Boolean.class, true);
      return INDICATOR != null
          && settings.getProperty("management.health.cacheguard.enabled", Boolean.class, usual);
    }
  }

  @Override
  public Class<?> getObjectType() {
    return INDICATOR;
  }

  @Override
  public Object getObject() {
    return Proxy.newProxyInstance(
        INDICATOR.getClassLoader(), new Class<?>[] {INDICATOR}, this::answer);
  }

  private Object answer(Object proxy, Method method, Object[] arguments) throws Throwable {
    if (method.isDefault()) {
      return InvocationHandler.invokeDefault(proxy, method, arguments);
    }
    return switch (method.getName()) {
      case "equals" -> proxy == arguments[0];
      case "hashCode" -> System.identityHashCode(proxy);
      case "toString" -> "Cacheguard's health indicator";
      default -> health(method.getReturnType());
    };
  }

  private Object health(Class<?> type) throws ReflectiveOperationException {
    ModuleHealth found = ModuleHealth.worstOf(clients.getObject());
    Object builder = type.getMethod("status", String.class).invoke(null, found.state().status);
    Class<?> builderType = builder.getClass();
    builderType
        .getMethod("withDetails", Map.class)
        .invoke(builder, Map.of("module", found.detail()));
    return builderType.getMethod("build").invoke(builder);
  }
}
