package cacheguard.lettuce;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/**
 * Decodes any reply to null, a {@code byte[]}, a {@code Long} or a list of those, alike in RESP2
 * and RESP3. A map becomes a list of its keys and values.
 */
final class Reply extends CommandOutput<byte[], byte[], Object> {
  private record Unfinished(List<Object> items, int size, Unfinished parent) {}

  private Unfinished list;

  /** Whether a cluster node has sent the command elsewhere, and so has not run it. */
  volatile boolean redirected;

  Reply() {
    super(ByteArrayCodec.INSTANCE, null);
  }

  /** Forgets the part of a reply that came before its connection broke. */
  void restart() {
    list = null;
  }

  @Override
  public void set(ByteBuffer bytes) {
    add(bytes == null ? null : codec.decodeValue(bytes));
  }

  @Override
  public void set(long integer) {
    add(integer);
  }

  @Override
  public void set(double number) {
    add(number);
  }

  @Override
  public void set(boolean flag) {
    add(flag ? 1L : 0L);
  }

  @Override
  public void multi(int count) {
    List<Object> items = count < 0 ? null : new ArrayList<>(count);
    add(items);
    if (count > 0) {
      list = new Unfinished(items, count, list);
    }
  }

  @Override
  public void setError(ByteBuffer message) {
    super.setError(message);
    redirected = error.startsWith("MOVED ") || error.startsWith("ASK ");
  }

  private void add(Object item) {
    if (list == null) {
      output = item;
      return;
    }
    list.items.add(item);
    if (list.items.size() == list.size) {
      list = list.parent;
    }
  }
}
