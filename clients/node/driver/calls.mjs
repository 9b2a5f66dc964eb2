// The suite's calls. Each gets its open cache, its message, and the means to ask and to be cancelled.

import { Cache, entry, transaction, uncached } from "cacheguard";
import { cacheOptions, callOptions, fromMessage, time, toMessage } from "./options.mjs";

async function* scan(ask) {
  for (;;) {
    const { items } = await ask("items", {});
    if (items.length === 0) return;
    yield* items;
  }
}

export async function open(connect, { client, options }, ask) {
  const connection = await connect(client);
  const events = { load_ms: 0 };
  const onEvent = ({ type, durationMs }) => {
    events[type] = (events[type] ?? 0) + 1;
    if (type === "load") events.load_ms += durationMs;
  };
  try {
    const given = cacheOptions(options, () => scan(ask));
    const cache = new Cache(connection.client, { ...given, onEvent });
    return { ...connection, cache, codec: options.codec, events };
  } catch (error) {
    await connection.disconnect();
    throw error;
  }
}

function loaded(codec, { value, tags, version, pass }) {
  const row = fromMessage(codec, value);
  if (pass) return uncached(row);
  return tags || version ? entry(row, { tags, version }) : row;
}

const askLoad = (ask, { floor, signal }) => ask("load", { floor: floor?.toString() }, signal);

const mapValues = (pairs, convert) =>
  Object.fromEntries([...pairs].map(([key, value]) => [key, convert(value)]));

const invalidation = (call) => ({
  stale: time(call.stale_ms),
  again: time(call.again_ms),
  version: call.version,
});

export const calls = {
  close: ({ cache }) => cache.close(),
  disconnect: async ({ disconnect }) => void (await disconnect()),
  get: async ({ client }, { key }) => (await client.get(key))?.toString(),
  setex: async ({ setex }, { key, seconds, value }) => void (await setex(key, seconds, value)),
  del: async ({ del }, { key }) => void (await del(key)),

  async fetch({ cache, codec }, { id, key, options, mutate }, { ask, signal }) {
    const load = async (context) => loaded(codec, await askLoad(ask, context));
    const value = await cache.fetch(key, load, { ...callOptions(codec, options), signal });
    if (mutate) value[`seen-${id}`] = true;
    return toMessage(value);
  },

  async fetch_many({ cache, codec }, { keys, options }, { ask, signal }) {
    const load = async (missing, context) => {
      const { rows } = await ask("load_many", { keys: missing }, context.signal);
      return mapValues(Object.entries(rows), (row) => loaded(codec, row));
    };
    const values = await cache.fetchMany(keys, load, { ...callOptions(codec, options), signal });
    return mapValues(values, toMessage);
  },

  async put({ cache, codec }, { key, value, options }) {
    await cache.put(key, fromMessage(codec, value), callOptions(codec, options));
  },

  async put_many({ cache, codec }, { values, options }) {
    const rows = mapValues(Object.entries(values), (value) => fromMessage(codec, value));
    await cache.putMany(rows, callOptions(codec, options));
  },

  invalidate: async ({ cache }, call) =>
    void (await cache.invalidate(call.key, invalidation(call))),
  invalidate_tag: ({ cache }, call) => cache.invalidateTag(call.tag, invalidation(call)),
  filter_add: ({ cache }, { filter, items }) => cache.filter(filter).add(items),

  filter_rebuild: ({ cache }, { filter, error_rate, capacity }, { ask }) =>
    cache.filter(filter).rebuild(() => scan(ask), { capacity, errorRate: error_rate }),

  async transaction(_, { read_only }, { ask }) {
    await transaction(() => ask("body", {}), { readOnly: read_only });
  },

  wb_set: ({ cache }, { queue, key, value }) => cache.queue(queue).set(key, value),
  wb_delete: ({ cache }, { queue, key }) => cache.queue(queue).delete(key),

  async wb_increment({ cache }, { queue, key, by }, { ask }) {
    const seed = async (context) => (await askLoad(ask, context)).value;
    return String(await cache.queue(queue).increment(key, BigInt(by), seed));
  },

  wb_start(opened, { queue, count, claim_ms }, { ask }) {
    const flush = (writes) =>
      ask("flush", { writes: writes.map((w) => ({ ...w, sequence: String(w.sequence) })) });
    const options = { batchSize: count, claimFor: time(claim_ms) };
    opened.worker = opened.cache.queue(queue).work(flush, options);
  },

  wb_stop: ({ worker }) => worker.stop(),
  events: ({ events }) => ({ ...events, load_ms: Math.round(events.load_ms) }),
};
