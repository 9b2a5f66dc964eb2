package cacheguard.spring;

import cacheguard.spring.reflect.Internals;
import java.util.Map;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotatedTypeMetadata;

/** Makes Actuator's indicator, whose type differs between Boot 3 and 4. */
record HealthIndicatorFactory(ObjectProvider<Clients> clients) implements FactoryBean<Object> {
  /** Follows the properties that turn Boot's own indicators off. */
  static final class Wanted implements Condition {
    @Override
    public boolean matches(ConditionContext context, AnnotatedTypeMetadata bean) {
      Environment settings = context.getEnvironment();
      boolean usual =
          settings.getProperty("management.health.defaults.enabled", Boolean.class, true);
      return Internals.healthIndicatorType() != null
          && settings.getProperty("management.health.cacheguard.enabled", Boolean.class, usual);
    }
  }

  @Override
  public Class<?> getObjectType() {
    return Internals.healthIndicatorType();
  }

  @Override
  public Object getObject() {
    return Internals.healthIndicator(
        () -> {
          ModuleHealth found = ModuleHealth.worstOf(clients.getObject());
          return Map.entry(found.state().status, Map.of("module", found.detail()));
        });
  }
}
