package cacheguard.spring;

import static java.util.concurrent.TimeUnit.SECONDS;

import cacheguard.Cacheguard;
import cacheguard.ModuleException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.util.Comparator;
import java.util.Map;
import java.util.stream.Stream;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotationMetadata;
import org.springframework.util.ClassUtils;

/** Whether every primary has the module, for start-up and for Actuator's health endpoint. */
record ModuleHealth(State state, String detail) {
  private static final long PATIENCE_SECONDS = 10;

  /** From best to worst, each with its Actuator status. */
  enum State {
    CURRENT("UP"),
    RELEASED("UP"),
    /** Boot's own indicator reports that, unless the application has chosen to turn it off. */
    UNREACHABLE("UNKNOWN"),
    MISSING("DOWN");

    private final String status;

    State(String status) {
      this.status = status;
    }
  }

  static ModuleHealth of(Cacheguard client) {
    try {
      return Futures.await(client.checkModuleAsync().copy().orTimeout(PATIENCE_SECONDS, SECONDS))
          ? new ModuleHealth(State.CURRENT, "0.2.0 or later")
          : new ModuleHealth(State.RELEASED, "0.1.0");
    } catch (ModuleException e) {
      return new ModuleHealth(State.MISSING, e.getMessage());
    } catch (RuntimeException e) {
      return new ModuleHealth(State.UNREACHABLE, Futures.unwrap(e).toString());
    }
  }

  private static ModuleHealth worstOf(Clients clients) {
    return clients.all().stream()
        .map(ModuleHealth::of)
        .max(Comparator.comparing(ModuleHealth::state))
        .orElse(new ModuleHealth(State.UNREACHABLE, "not in use"));
  }

  /** Adds the indicator by reflection, since Boot 3 and Boot 4 have it in different packages. */
  record Registrar(Environment environment, BeanFactory beans)
      implements ImportBeanDefinitionRegistrar {

    @Override
    public void registerBeanDefinitions(
        AnnotationMetadata source, BeanDefinitionRegistry registry) {
      boolean usual =
          environment.getProperty("management.health.defaults.enabled", Boolean.class, true);
      if (!environment.getProperty("management.health.cacheguard.enabled", Boolean.class, usual)) {
        return;
      }
      Stream.of("actuate.health", "health.contributor")
          .map(place -> "org.springframework.boot." + place + ".HealthIndicator")
          .filter(name -> ClassUtils.isPresent(name, null))
          .map(name -> ClassUtils.resolveClassName(name, null))
          .findFirst()
          .ifPresent(
              type -> registry.registerBeanDefinition("cacheguardHealthIndicator", of(type)));
    }

    private <T> RootBeanDefinition of(Class<T> type) {
      InvocationHandler indicator =
          (proxy, method, arguments) -> {
            if (method.isDefault()) {
              return InvocationHandler.invokeDefault(proxy, method, arguments);
            }
            return switch (method.getName()) {
              case "equals" -> proxy == arguments[0];
              case "hashCode" -> System.identityHashCode(proxy);
              case "toString" -> "Cacheguard's health indicator";
              default -> worstOf(beans.getBean(Clients.class)).as(method.getReturnType());
            };
          };
      Class<?>[] types = {type};
      return new RootBeanDefinition(
          type, () -> type.cast(Proxy.newProxyInstance(type.getClassLoader(), types, indicator)));
    }
  }

  private Object as(Class<?> health) throws ReflectiveOperationException {
    Object builder = health.getMethod("status", String.class).invoke(null, state.status);
    builder
        .getClass()
        .getMethod("withDetails", Map.class)
        .invoke(builder, Map.of("module", detail));
    return builder.getClass().getMethod("build").invoke(builder);
  }
}
