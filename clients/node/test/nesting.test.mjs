// A loader may fetch, and must not then wait for itself.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { it } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Cache, entry, uncached } from "cacheguard";
import { createClient } from "redis";
import { noQuery, slowQuery, STANDALONE, until } from "./support.mjs";

// With a maxWait of 0, a caller that would wait for itself is shed at once.
async function setUp(t, options) {
  const client = await createClient({ url: STANDALONE }).connect();
  const cache = new Cache(client, { ttl: "1h", maxWait: 0, ...options });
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

it("runs the inner loader of a key that is being loaded, and keeps both sets of tags", async (t) => {
  const { cache } = await setUp(t);
  for (const invalidated of [0, 1]) {
    const [key, tags] = [randomUUID(), [randomUUID(), randomUUID()]];
    const outer = async () => {
      await setImmediate();
      return cache.fetch(key, () => entry("row", { tags: [tags[0]] }));
    };
    assert.equal(await cache.fetch(key, outer, { tags: [tags[1]] }), "row");
    assert.equal(await cache.fetch(key, noQuery), "row");
    await cache.invalidateTag(tags[invalidated]);
    assert.equal(await cache.fetch(key, () => "new"), "new");
  }
});

it("lets a batch's loader fetch its keys one by one, and the reverse", async (t) => {
  const { cache, key } = await setUp(t);
  const [a, b, c] = [randomUUID(), randomUUID(), randomUUID()];
  const oneByOne = (keys) => Promise.all(keys.map(async (k) => [k, await cache.fetch(k, () => k)]));
  assert.deepEqual([...(await cache.fetchMany([a, b], oneByOne)).values()], [a, b]);
  const joined = async () => [...(await cache.fetchMany([a, key, c], oneByOne)).values()].join();
  assert.equal(await cache.fetch(key, joined), [a, key, c].join());
  assert.equal(await cache.fetch(c, noQuery), c);
});

it("does not store the old value again when a refresh fetches its own key", async (t) => {
  const { cache, key } = await setUp(t, { stale: "1h" });
  await cache.put(key, "old");
  await cache.invalidate(key, { stale: "1h" });
  assert.equal(await cache.fetch(key, () => cache.fetch(key, () => "new")), "new");
  const early = await cache.fetch(key, () => cache.fetch(key, () => "newer"), { early: "1d" });
  assert.equal(early, "newer");
});

it("holds the outer result to the inner one's version, and to its refusal to be cached", async (t) => {
  const { cache, client, key } = await setUp(t);
  assert.equal(await cache.fetch(key, () => cache.fetch(key, () => uncached("draft"))), "draft");
  assert.notEqual((await client.sendCommand(["CACHE.GET", key]))[0], "hit");
  const other = randomUUID();
  await cache.invalidate(other, { version: 5, hold: "1h" });
  for (const version of [4, 5]) {
    await cache.fetch(other, () => cache.fetch(other, () => entry(`v${version}`, { version })));
  }
  assert.equal(await cache.fetch(other, noQuery), "v5");
});

it("refuses a loader that calls itself for ever, or increments its own key", async (t) => {
  const { cache, key } = await setUp(t);
  const loader = () => cache.fetch(key, loader);
  await assert.rejects(loader(), /keeps fetching/);
  const counter = randomUUID();
  const increment = () => cache.queue(randomUUID()).increment(counter, 1, noQuery);
  await assert.rejects(cache.fetch(counter, increment), /cannot increment/);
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
