// A loader may fetch, and must not then wait for itself.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { it } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Cache } from "cacheguard";
import { createClient } from "redis";
import { noQuery, slowQuery, STANDALONE, until } from "./support.mjs";

// With a maxWait of 0, a caller that would wait for itself is shed at once.
async function setUp(t, options) {
  const client = await createClient({ url: STANDALONE }).connect();
  const cache = new Cache(client, { ttl: "1h", maxWait: 0, shedAtMaxWait: true, ...options });
  t.after(() => cache.close().then(() => client.destroy()));
  return { cache, client, key: randomUUID() };
}

function withoutRedis(t, options) {
  const cache = new Cache(createClient({ url: STANDALONE }), {
    ttl: "1h",
    whenRedisFails: "load",
    logger: { warn() {} },
    ...options,
  });
  t.after(() => cache.close());
  return cache;
}

it("refuses a loader's own key in a batch, as bytes, in an increment and in another cache", async (t) => {
  const { cache, client } = await setUp(t, { stale: "1h" });
  for (const inner of [
    (key) => cache.fetchMany([randomUUID(), key], noQuery),
    (key) => cache.fetch(Buffer.from(key), noQuery),
    (key) => cache.queue(randomUUID()).increment(key, 1, noQuery),
    (key) => new Cache(client).fetch(key, 60, noQuery),
  ]) {
    const key = randomUUID();
    await assert.rejects(
      cache.fetch(key, () => inner(key)),
      /own key/,
    );
  }
});

it("does not let a stale value hide that mistake", async (t) => {
  const { cache, key } = await setUp(t, { stale: "1h" });
  await cache.put(key, "old");
  await cache.invalidate(key, { stale: "1h" });
  await assert.rejects(
    cache.fetch(key, () => cache.fetch(key, noQuery)),
    /own key/,
  );
});

const failing = (error) => () => Promise.reject(error);
const INNER_ERRORS = {
  failure: (cache, key) => cache.fetch(key, failing(new Error("down"))),
  answer: (cache, key) => cache.fetch(key, failing(new Error("no")), { passError: () => true }),
  "batch's failure": (cache, key) => cache.fetchMany([key], failing(new Error("down"))),
  shed: (cache, key, client) =>
    client.sendCommand(["CACHE.GETLOCK", key]).then(() => cache.fetch(key, noQuery)),
  "Redis error": (cache, key, client) =>
    client.lPush(key, "x").then(() => cache.fetch(key, noQuery)),
  abort(cache, key) {
    const controller = new AbortController();
    const fetched = cache.fetch(key, noQuery, { signal: controller.signal });
    controller.abort();
    return fetched;
  },
  "passed deadline": (cache, key) => cache.fetch(key, noQuery, { signal: AbortSignal.abort() }),
  "batch's passed deadline": (cache, key) =>
    cache.fetchMany([key], noQuery, { signal: AbortSignal.abort() }),
};

for (const [name, inner] of Object.entries(INNER_ERRORS)) {
  it(`does not store a result that was built from an inner ${name}`, async (t) => {
    const { cache, client, key } = await setUp(t);
    const page = () => inner(cache, randomUUID(), client).catch(() => "degraded");
    assert.equal(await cache.fetch(key, page), "degraded");
    assert.equal(await cache.fetch(key, () => "whole"), "whole");
  });
}

it("ends two loaders that wait for each other", async (t) => {
  const { cache } = await setUp(t, { maxWait: "50ms", shedAtMaxWait: false });
  const [a, b, both] = [randomUUID(), randomUUID(), slowQuery()];
  const get = (key) => cache.fetch(key, () => both.run().then(() => get(key === a ? b : a)));
  const calls = [a, b].map((key) => assert.rejects(get(key), /own key/));
  await until(() => both.calls === 2);
  both.finish();
  await Promise.all(calls);
});

it("treats a task that outlives its loader as any other caller", async (t) => {
  const { cache, key } = await setUp(t);
  const [pause, elsewhere] = [slowQuery(), slowQuery()];
  const running = cache.fetch(randomUUID(), elsewhere.run);
  await until(() => elsewhere.calls === 1);
  let task;
  await cache.fetch(key, () => {
    task = pause.run().then(() => cache.fetch(key, noQuery));
    return "row";
  });
  pause.finish();
  assert.equal(await task, "row");
  elsewhere.finish("row");
  await running;
});

it("lends a direct load's slot to its fetches, one at a time", async (t) => {
  const cache = withoutRedis(t, { maxDirectLoads: 1 });
  let [running, most] = [0, 0];
  const query = async () => {
    most = Math.max(most, ++running);
    await setImmediate();
    await setImmediate();
    running--;
    return "x";
  };
  const page = async () => (await Promise.all([..."abc"].map((k) => cache.fetch(k, query)))).join();
  // The second caller waits for the slot, so the page must not wait for that caller's load.
  const results = await Promise.all([cache.fetch("page", page), cache.fetch("a", query)]);
  assert.deepEqual([results, most], [["x,x,x", "x"], 1]);
});
