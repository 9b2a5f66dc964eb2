// Turns the suite's options and values into the library's.

import { bytes, json, text } from "cacheguard";

const CUSTOM = "custom:";

const custom = {
  encode(value) {
    if (value === "unencodable") throw new Error("the custom codec cannot encode this");
    return CUSTOM + value;
  },
  decode(stored) {
    if (!stored.toString().startsWith(CUSTOM)) throw new Error("not the custom codec's bytes");
    return stored.toString().slice(CUSTOM.length);
  },
};

/** What a callback throws when its answer says so. */
export class AnsweredError extends Error {
  constructor({ error, pass }) {
    super(error);
    this.pass = pass;
  }
}

export const time = (ms) => (ms === undefined ? undefined : ms / 1000);

export const fromMessage = (codec, value = null) =>
  codec === "bytes" && value !== null ? Buffer.from(value, "hex") : value;

export const toMessage = (value) => (Buffer.isBuffer(value) ? value.toString("hex") : value);

export function callOptions(codec, given = {}) {
  const { jitter_ms, jitter_percent, guard, fallback } = given;
  return {
    ttl: time(given.ttl_ms),
    nullTtl: time(given.null_ttl_ms),
    stale: time(given.stale_ms),
    early: time(given.early_ms),
    maxWait: time(given.max_wait_ms),
    maxLoad: time(given.max_load_ms),
    lag: time(given.lag_ms),
    backoff: time(given.backoff_ms),
    shedAtMaxWait: given.shed_at_max_wait,
    ...(jitter_ms !== undefined && { jitter: `${jitter_ms}ms` }),
    ...(jitter_percent !== undefined && { jitter: `${jitter_percent}%` }),
    tags: given.tags,
    version: given.version,
    ...(guard !== undefined && { guard: { filter: guard, item: (key) => key.split(":").at(-1) } }),
    ...(fallback !== undefined && { whenShed: () => fromMessage(codec, fallback) }),
  };
}

export function cacheOptions(given, scan) {
  const { guard, ...options } = callOptions(given.codec, given);
  const { capacity, error_rate: errorRate } = given.guard_source ?? {};
  return {
    ...options,
    guard: given.guard_source ? { ...guard, source: { scan, capacity, errorRate } } : guard,
    codec: { text, bytes, json, custom }[given.codec],
    passError: (error) => error.pass === true,
    backgroundRefresh: given.background_refresh !== undefined,
    maxBackgroundRefreshes: given.background_refresh,
    whenRedisFails: given.direct_loads === undefined ? "throw" : "load",
    maxDirectLoads: given.direct_loads,
    localSize: given.local_size,
  };
}
