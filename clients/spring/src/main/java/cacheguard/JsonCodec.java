package cacheguard;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;

/**
 * Plain UTF-8 JSON, which the libraries of other languages read too, by Jackson 2. For Jackson 3 or
 * another mapper, give its two methods to {@link Codec#of}.
 */
public final class JsonCodec {
  private JsonCodec() {}

  public static <V> Codec<V> of(ObjectMapper mapper, Class<V> type) {
    return of(mapper, mapper.constructType(type));
  }

  public static <V> Codec<V> of(ObjectMapper mapper, TypeReference<V> type) {
    return of(mapper, mapper.constructType(type));
  }

  private static <V> Codec<V> of(ObjectMapper mapper, JavaType type) {
    ObjectReader reader =
        mapper.readerFor(type).with(DeserializationFeature.FAIL_ON_TRAILING_TOKENS);
    return Codec.of(mapper.writerFor(type)::writeValueAsBytes, reader::readValue);
  }
}
