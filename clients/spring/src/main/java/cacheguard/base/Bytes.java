package cacheguard.base;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;

/** A byte array that can be a map's key. */
public record Bytes(byte[] array) {
  public static byte[] concat(byte[] first, byte[] second) {
    if (first.length == 0) {
      return second;
    }
    byte[] both = Arrays.copyOf(first, first.length + second.length);
    System.arraycopy(second, 0, both, first.length, second.length);
    return both;
  }

  public static String text(Object bytes) {
    return new String((byte[]) bytes, UTF_8);
  }

  public boolean startsWith(Bytes prefix) {
    int length = prefix.array.length;
    return array.length >= length && Arrays.equals(array, 0, length, prefix.array, 0, length);
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Bytes bytes && Arrays.equals(array, bytes.array);
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(array);
  }
}
