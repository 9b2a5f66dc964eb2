package cacheguard;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;

/**
 * Plain UTF-8 JSON, which the libraries of other languages read too, by Jackson 2. A value that
 * would not come back as it is, in value and type, is refused with the name of the field.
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
    ObjectWriter writer = mapper.writerFor(type);
    ObjectReader reader =
        mapper.readerFor(type).with(DeserializationFeature.FAIL_ON_TRAILING_TOKENS);
    return Codec.<V>of(writer::writeValueAsBytes, reader::readValue).checked();
  }
}
