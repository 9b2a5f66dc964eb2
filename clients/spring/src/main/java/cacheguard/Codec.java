package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.values.Likeness;
import java.nio.ByteBuffer;

/** Turns values into the bytes that Redis stores, and back. */
public interface Codec<V> {
  /** Is never given null, which is stored as the null marker. */
  byte[] encode(V value) throws Exception;

  /** If this throws, the stored value is logged and loaded again. */
  V decode(byte[] bytes) throws Exception;

  /** Whether nothing can change a value, so that callers may share one object. */
  default boolean isImmutable() {
    return false;
  }

  /** This codec, but it refuses a value that it would not give back alike, and names the field. */
  default Codec<V> checked() {
    return new Functions<>(
        value -> {
          byte[] bytes = encode(value);
          Likeness.require(value, decode(bytes.clone()));
          return bytes;
        },
        this::decode,
        isImmutable());
  }

  static Codec<byte[]> bytes() {
    return of(byte[]::clone, bytes -> bytes);
  }

  /** UTF-8. */
  static Codec<String> text() {
    return new Functions<>(
        text -> text.getBytes(UTF_8),
        bytes -> UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes)).toString(),
        true);
  }

  /** Decimal digits, which is how write-behind counters are stored. */
  static Codec<Long> integer() {
    return new Functions<>(
        number -> number.toString().getBytes(UTF_8),
        bytes -> Long.valueOf(new String(bytes, UTF_8)),
        true);
  }

  static <V> Codec<V> of(Conversion<V, byte[]> encoder, Conversion<byte[], V> decoder) {
    return new Functions<>(encoder, decoder, false);
  }

  /** One direction of a codec. */
  @FunctionalInterface
  interface Conversion<A, B> {
    B apply(A from) throws Exception;
  }

  /** A codec made of two functions. */
  record Functions<V>(
      Conversion<V, byte[]> encoder, Conversion<byte[], V> decoder, boolean isImmutable)
      implements Codec<V> {
    @Override
    public byte[] encode(V value) throws Exception {
      return encoder.apply(value);
    }

    @Override
    public V decode(byte[] bytes) throws Exception {
      return decoder.apply(bytes);
    }
  }
}
