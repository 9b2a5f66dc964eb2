// What must hold though Redis's messages are late. The shared suite has the rest.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { it } from "node:test";
import { Cache, transaction } from "cacheguard";
import { Redis } from "ioredis";
import { createClient } from "redis";
import { HOST, noQuery, plainClient, strictLogger, until, url } from "./support.mjs";

const CLIENTS = {
  "node-redis": (url) =>
    createClient({ url })
      .on("error", () => {})
      .connect(),
  ioredis: (url) => new Redis(url),
};

/** A cache whose listener never hears of a change. The client's socket is the first of `sockets`. */
async function deafCache(t, options, open = CLIENTS["node-redis"], sockets = []) {
  const proxy = createServer((near) => {
    sockets.push(near);
    const far = connect(process.env.STANDALONE_PORT, HOST);
    near.pipe(far).on("data", (reply) => reply.includes("\nmessage\r") || near.write(reply));
    near.on("error", () => far.destroy());
  });
  await once(proxy.listen(0, HOST), "listening");
  const client = await open(url(proxy.address().port));
  const cache = new Cache(client, { ttl: "1h", localSize: 9, logger: strictLogger(t), ...options });
  t.after(() =>
    cache.close().then(() => ((client.destroy ?? client.disconnect).call(client), proxy.close())),
  );
  return cache;
}

/** Stores "old", and waits until that is served with no reply from Redis. */
async function hold(cache, key) {
  await cache.put(key, "old", { tags: [key] });
  const atOnce = () => Promise.race([cache.fetch(key, () => "new"), Promise.resolve()]);
  await until(async () => (await atOnce()) === "old");
}

const WRITES = {
  put: (cache, key) => cache.put(key, "new"),
  invalidation: (cache, key) => cache.invalidate(key),
  "tag's invalidation": (cache, key) => cache.invalidateTag(key),
  "write-behind set": (cache, key) => cache.queue(randomUUID()).set(key, "new"),
};

for (const [name, write] of Object.entries(WRITES)) {
  it(`drops a copy at once for this process's ${name}, on any client`, async (t) => {
    const [cache, key] = [await deafCache(t), randomUUID()];
    await hold(cache, key);
    await write(new Cache((await plainClient()).client, { ttl: "1h" }), key);
    assert.equal(await cache.fetch(key, () => "new"), "new");
  });
}

it("drops a copy for the other callers when a change is opened", async (t) => {
  const [cache, key] = [await deafCache(t), randomUUID()];
  await hold(cache, key);
  let commit;
  const writer = transaction(async () => {
    await cache.invalidate(key);
    await new Promise((resolve) => (commit = resolve));
  });
  await until(() => commit);
  const read = await cache.fetch(key, () => "new").finally(commit);
  await writer;
  assert.equal(read, "new");
});

it("gives a loader no copy, since its result would outlive that", async (t) => {
  const [cache, key, page] = [await deafCache(t), randomUUID(), randomUUID()];
  await hold(cache, key);
  await (await plainClient()).call("CACHE.INVALIDATE", key);
  assert.equal(await cache.fetch(page, () => cache.fetch(key, () => "new")), "new");
});

for (const [name, open] of Object.entries(CLIENTS)) {
  it(`drops its copies when ${name} reconnects, as that may be to a new primary`, async (t) => {
    const [sockets, key] = [[], randomUUID()];
    const cache = await deafCache(t, {}, open, sockets);
    await hold(cache, key);
    await (await plainClient()).call("SET", key, "new");
    sockets[0].end();
    await until(() => cache.invalidate(randomUUID()).then(() => sockets.length > 3));
    assert.equal(await cache.fetch(key, noQuery), "new");
  });
}

it("keeps no copy past localMaxAge", async (t) => {
  const [cache, key] = [await deafCache(t, { localMaxAge: "200ms" }), randomUUID()];
  await hold(cache, key);
  await (await plainClient()).call("DEL", key);
  await until(async () => (await cache.fetch(key, () => "new")) === "new");
});
