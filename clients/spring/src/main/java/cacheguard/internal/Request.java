package cacheguard.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.CommandArgs;
import java.time.Duration;

/** A command and its arguments. It can be sent more than once. */
public final class Request {
  final Verb verb;
  final byte[] key;
  final CommandArgs<byte[], byte[]> args = new CommandArgs<>(ByteArrayCodec.INSTANCE);

  /** A cluster routes it by {@code key}, which is null for a command that has none. */
  public Request(Verb verb, byte[] key) {
    this.verb = verb;
    this.key = key;
    if (key != null) {
      args.addKey(key);
    }
  }

  /** Adds an argument, unless it is null. */
  public Request add(Object argument) {
    if (argument instanceof byte[] bytes) {
      args.add(bytes);
    } else if (argument instanceof Duration duration) {
      args.add(duration.plusNanos(999_999).toMillis() + "ms");
    } else if (argument != null) {
      args.add(argument.toString().getBytes(UTF_8));
    }
    return this;
  }

  /** Adds a keyword and its argument, unless that is null. */
  public Request add(String keyword, Object argument) {
    return argument == null ? this : add(keyword).add(argument);
  }
}
