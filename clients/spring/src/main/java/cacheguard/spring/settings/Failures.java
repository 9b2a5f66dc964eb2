package cacheguard.spring.settings;

import static cacheguard.base.Futures.causes;

import java.lang.reflect.AnnotatedElement;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.function.Predicate;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.http.HttpStatusCode;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.ErrorResponse;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.client.RestClientResponseException;

/** Tells an exception that says that the database is in trouble from one about the request. */
public final class Failures {
  private static final boolean WEB =
      ClassUtils.isPresent("org.springframework.web.ErrorResponse", null);

  /** By name, as most of these are in libraries that an application need not have. */
  private static final Set<String> ABOUT_THE_REQUEST =
      Set.of(
          "java.util.NoSuchElementException",
          "jakarta.persistence.EntityNotFoundException",
          "jakarta.persistence.NoResultException",
          "org.hibernate.UnresolvableObjectException",
          "jakarta.validation.ConstraintViolationException",
          "org.springframework.dao.EmptyResultDataAccessException",
          "org.springframework.orm.ObjectRetrievalFailureException",
          "org.springframework.security.access.AccessDeniedException",
          "org.springframework.security.core.AuthenticationException");

  private final Predicate<Throwable> isClientError;

  public Failures(ListableBeanFactory beans) {
    this.isClientError = WEB ? new ClientErrors(beans) : thrown -> false;
  }

  /** Unless {@code only} is empty, no other type is a failure. */
  boolean isFailure(
      Throwable thrown, List<? extends Class<?>> ignored, List<? extends Class<?>> only) {
    if (causes(thrown).anyMatch(cause -> isAny(cause, ignored))) {
      return false;
    }
    if (!only.isEmpty()) {
      return causes(thrown).anyMatch(cause -> isAny(cause, only));
    }
    return causes(thrown).noneMatch(isClientError.or(Failures::isAboutTheRequest));
  }

  private static boolean isAny(Throwable thrown, List<? extends Class<?>> types) {
    return types.stream().anyMatch(type -> type.isInstance(thrown));
  }

  private static boolean isAboutTheRequest(Throwable thrown) {
    for (Class<?> type = thrown.getClass(); type != null; type = type.getSuperclass()) {
      if (ABOUT_THE_REQUEST.contains(type.getName())) {
        return true;
      }
    }
    return false;
  }

  /** Exceptions that map to a 4xx status. This class is loaded only if Spring Web is present. */
  private static final class ClientErrors implements Predicate<Throwable> {
    private final SingletonSupplier<List<Class<?>>> handled;

    ClientErrors(ListableBeanFactory beans) {
      this.handled = SingletonSupplier.of(() -> handledAsClientErrors(beans));
    }

    @Override
    public boolean test(Throwable thrown) {
      if (thrown instanceof ErrorResponse response) {
        return isClientError(response.getStatusCode());
      }
      if (thrown instanceof RestClientResponseException response) {
        return isClientError(response.getStatusCode());
      }
      return hasClientStatus(thrown.getClass()) || isAny(thrown, handled.obtain());
    }

    /** A timeout or "too many requests" says that whoever was asked is struggling. */
    private static boolean isClientError(HttpStatusCode status) {
      return status.is4xxClientError() && status.value() != 408 && status.value() != 429;
    }

    private static boolean hasClientStatus(AnnotatedElement element) {
      ResponseStatus status =
          AnnotatedElementUtils.findMergedAnnotation(element, ResponseStatus.class);
      return status != null && isClientError(status.code());
    }

    private static List<Class<?>> handledAsClientErrors(ListableBeanFactory beans) {
      List<Class<?>> types = new ArrayList<>();
      for (String name : beans.getBeanNamesForAnnotation(ControllerAdvice.class)) {
        for (Method method : ReflectionUtils.getUniqueDeclaredMethods(beans.getType(name))) {
          ExceptionHandler handler =
              AnnotatedElementUtils.findMergedAnnotation(method, ExceptionHandler.class);
          if (handler != null && hasClientStatus(method)) {
            Class<?>[] named = handler.value();
            types.addAll(List.of(named.length > 0 ? named : method.getParameterTypes()));
          }
        }
      }
      // A handler for everything says nothing about any one exception.
      types.removeIf(type -> type.isAssignableFrom(RuntimeException.class));
      return types;
    }
  }
}
