package cacheguard.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.Eviction;
import cacheguard.GuardedCache;
import cacheguard.JsonCodec;
import cacheguard.Options;
import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.function.BiFunction;

/** Turns the suite's options into the library's. */
final class Settings {
  private Settings() {}

  static GuardedCache<String, Object> cache(Cacheguard guard, JsonNode given) {
    CacheBuilder<String, Object> cache =
        guard.<String, Object>cache("suite", codec(given.path("codec").asText())).keys(key -> key);
    set(cache, given, "background_refresh", (same, n) -> same.backgroundRefresh(n.asInt()));
    set(cache, given, "direct_loads", (same, n) -> same.directLoads(n.asInt()));
    set(cache, given, "local_size", (same, n) -> same.local(n.asInt()));
    cache.options(o -> o.answerIf(e -> e instanceof Driver.Refusal refusal && refusal.isAnswer));
    return view(guard, cache.build(), given);
  }

  static GuardedCache<String, Object> view(
      Cacheguard guard, GuardedCache<String, Object> cache, JsonNode given) {
    GuardedCache<String, Object> view = cache.with(options -> options(options, given));
    view = set(view, given, "fallback", (v, value) -> v.withFallback(key -> value(value)));
    return set(
        view,
        given,
        "guard",
        (v, name) -> v.withGuard(guard.filter(name.asText()), Settings::item));
  }

  static String item(String key) {
    return key.substring(key.lastIndexOf(':') + 1);
  }

  private static Options options(Options base, JsonNode given) {
    Options options = base;
    options = time(options, given, "ttl_ms", Options::ttl);
    options = time(options, given, "null_ttl_ms", Options::nullTtl);
    options = time(options, given, "stale_ms", Options::stale);
    options = time(options, given, "early_ms", Options::early);
    options = time(options, given, "max_wait_ms", Options::maxWait);
    options = time(options, given, "max_load_ms", Options::maxLoad);
    options = time(options, given, "lag_ms", Options::lag);
    options = time(options, given, "backoff_ms", Options::backoff);
    options = set(options, given, "shed_at_max_wait", (o, is) -> o.shedAtMaxWait(is.asBoolean()));
    options = time(options, given, "jitter_ms", Options::jitter);
    options = set(options, given, "jitter_percent", (o, n) -> o.jitterPercent(n.asDouble()));
    options = set(options, given, "tags", (o, tags) -> o.tags(texts(tags)));
    return set(options, given, "version", (o, n) -> o.version(n.asLong()));
  }

  static Eviction eviction(JsonNode call) {
    Eviction how = time(Eviction.plain(), call, "stale_ms", Eviction::stale);
    how = time(how, call, "again_ms", Eviction::again);
    return set(how, call, "version", (e, n) -> e.version(n.asLong()));
  }

  private static Codec<Object> codec(String name) {
    HexFormat hex = HexFormat.of();
    return switch (name) {
      case "json" -> JsonCodec.of(Driver.JSON, Object.class);
      case "bytes" ->
          Codec.of(
              value -> Codec.bytes().encode(hex.parseHex((String) value)),
              bytes -> hex.formatHex(Codec.bytes().decode(bytes)));
      case "custom" -> Codec.of(Settings::encodeCustom, Settings::decodeCustom);
      default -> Codec.of(value -> Codec.text().encode((String) value), Codec.text()::decode);
    };
  }

  private static byte[] encodeCustom(Object value) throws IOException {
    if (value.equals("unencodable")) {
      throw new IOException("unencodable");
    }
    return ("custom:" + value).getBytes(UTF_8);
  }

  private static Object decodeCustom(byte[] bytes) throws IOException {
    String text = new String(bytes, UTF_8);
    if (!text.startsWith("custom:")) {
      throw new IOException("undecodable");
    }
    return text.substring("custom:".length());
  }

  static Object value(JsonNode node) {
    return node.isMissingNode() ? null : Driver.JSON.convertValue(node, Object.class);
  }

  static List<String> texts(JsonNode array) {
    List<String> texts = new ArrayList<>();
    array.forEach(item -> texts.add(item.asText()));
    return texts;
  }

  static <T> T set(T on, JsonNode given, String field, BiFunction<T, JsonNode, T> setter) {
    return given.hasNonNull(field) ? setter.apply(on, given.get(field)) : on;
  }

  private static <T> T time(T on, JsonNode given, String field, BiFunction<T, Duration, T> setter) {
    return set(on, given, field, (same, ms) -> setter.apply(same, Duration.ofMillis(ms.asLong())));
  }
}
