package cacheguard.spring.settings;

import java.lang.reflect.Method;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.time.temporal.ChronoUnit;
import java.time.temporal.TemporalAccessor;
import java.util.Arrays;
import java.util.Collection;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.ParameterNameDiscoverer;
import org.springframework.expression.EvaluationException;
import org.springframework.expression.spel.SpelNode;
import org.springframework.expression.spel.ast.VariableReference;
import org.springframework.expression.spel.standard.SpelExpression;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.expression.spel.support.StandardEvaluationContext;
import org.springframework.util.ObjectUtils;

/** A setting in SpEL. It sees {@code #key}, {@code #result} and the method's arguments. */
public final class Formula {
  private static final ParameterNameDiscoverer NAMES = new DefaultParameterNameDiscoverer();

  private final String setting;
  private final SpelExpression expression;
  private final Set<String> variables = new TreeSet<>();

  /**
   * What a formula is evaluated for.
   *
   * @param call null when code uses the cache directly
   * @param id one of the ids of a method with {@code @CacheableAll}, else null
   */
  public record Input(MethodInvocation call, Object key, Object id) {
    public Input(MethodInvocation call, Object key) {
      this(call, key, null);
    }
  }

  public Formula(String setting, String text) {
    this.setting = setting + " \"" + text + "\"";
    this.expression = new SpelExpressionParser().parseRaw(text);
    collectVariables(expression.getAST());
  }

  private void collectVariables(SpelNode node) {
    if (node instanceof VariableReference && !node.toStringAST().matches("#this|#root")) {
      variables.add(node.toStringAST().substring(1));
    }
    for (int i = 0; i < node.getChildCount(); i++) {
      collectVariables(node.getChild(i));
    }
  }

  public boolean uses(String variable) {
    return variables.contains(variable);
  }

  /** Throws unless the method has every argument that this formula names. */
  public void check(Method method, boolean hasId) {
    bind(
        method,
        new Object[method.getParameterCount()],
        new Input(null, null, hasId ? "" : null),
        null);
  }

  /** SpEL would read an unknown variable as null, and so make a tag such as "user:null". */
  private Map<String, Object> bind(Method method, Object[] arguments, Input input, Object result) {
    Map<String, Object> known = new HashMap<>();
    String[] names = method == null ? null : NAMES.getParameterNames(method);
    for (int i = 0; i < arguments.length; i++) {
      known.put("p" + i, arguments[i]);
      known.put("a" + i, arguments[i]);
      if (names != null) {
        known.put(names[i], arguments[i]);
      }
    }
    if (input.id() != null) {
      known.put("id", input.id());
    }
    known.put("key", input.key());
    known.put("result", result);
    for (String variable : variables) {
      if (!known.containsKey(variable)) {
        throw new IllegalArgumentException(
            "%s uses #%s, which is no argument of %s"
                .formatted(setting, variable, method == null ? "a direct call" : method));
      }
    }
    return known;
  }

  /** Null if this formula needs a result and there is none. */
  public Object value(Input input, Object result) {
    if (result == null && uses("result")) {
      return null;
    }
    MethodInvocation call = input.call();
    StandardEvaluationContext context = new StandardEvaluationContext();
    context.setVariables(
        call == null
            ? bind(null, new Object[0], input, result)
            : bind(
                AopUtils.getMostSpecificMethod(
                    call.getMethod(), AopProxyUtils.ultimateTargetClass(call.getThis())),
                call.getArguments(),
                input,
                result));
    try {
      return expression.getValue(context);
    } catch (EvaluationException e) {
      throw new IllegalArgumentException(setting + " failed: " + e.getMessage(), e);
    }
  }

  List<String> tags(Input input, Object result) {
    Object value = value(input, result);
    Collection<?> tags =
        value instanceof Collection<?> many
            ? many
            : Arrays.asList(
                ObjectUtils.isArray(value)
                    ? ObjectUtils.toObjectArray(value)
                    : new Object[] {value});
    return tags.stream().filter(Objects::nonNull).map(Object::toString).toList();
  }

  /** A whole number as it is, and a time in microseconds: whatever JPA allows as a version. */
  Long version(Input input, Object result) {
    Object value = value(input, result);
    if (value == null) {
      return null;
    }
    if (value instanceof Long || value instanceof Integer || value instanceof Short) {
      return ((Number) value).longValue();
    }
    return ChronoUnit.MICROS.between(Instant.EPOCH, instant(value));
  }

  private Instant instant(Object value) {
    if (value instanceof Date date) {
      return date.toInstant();
    }
    if (value instanceof LocalDateTime time) {
      return time.toInstant(ZoneOffset.UTC);
    }
    if (value instanceof Instant
        || value instanceof OffsetDateTime
        || value instanceof ZonedDateTime) {
      return Instant.from((TemporalAccessor) value);
    }
    throw new IllegalArgumentException(
        setting + " must give a whole number or a time, not a " + value.getClass().getName());
  }
}
