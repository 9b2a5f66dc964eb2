package cacheguard.redis;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.base.Bytes;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** A command and its arguments. */
public final class Request {
  public final String verb;

  /** The first argument, by which a cluster routes it. Null for a command that has no key. */
  public final byte[] key;

  /** Those after the key. */
  public final List<byte[]> arguments = new ArrayList<>();

  private boolean once;
  private boolean awaited;

  public Request(String verb) {
    this(verb, null);
  }

  public Request(String verb, Bytes key) {
    this.verb = verb;
    this.key = key == null ? null : key.array();
  }

  public static Request onKeys(String verb, List<Bytes> keys) {
    return new Request(verb, keys.get(0)).addAll(keys.subList(1, keys.size()).toArray());
  }

  /** Adds an argument, unless it is null. A time is rounded up. */
  public Request add(Object argument) {
    if (argument instanceof byte[] bytes) {
      arguments.add(bytes);
    } else if (argument instanceof Bytes bytes) {
      arguments.add(bytes.array());
    } else if (argument instanceof Duration time) {
      add(time.plusNanos(999_999).toMillis() + "ms");
    } else if (argument != null) {
      arguments.add(argument.toString().getBytes(UTF_8));
    }
    return this;
  }

  /** Adds a keyword and its argument, unless that is null. */
  public Request add(String keyword, Object argument) {
    return argument == null ? this : add(keyword).add(argument);
  }

  public Request addAll(Object... more) {
    for (Object argument : more) {
      add(argument);
    }
    return this;
  }

  /** Marks a write that must fail after an unknown outcome, instead of being sent again. */
  public Request once() {
    once = true;
    return this;
  }

  public boolean isOnce() {
    return once;
  }

  /** Says whether the sender blocks for the reply, so that a blocking client may use its thread. */
  public Request awaited(boolean blocks) {
    awaited = blocks;
    return this;
  }

  public boolean isAwaited() {
    return awaited;
  }
}
