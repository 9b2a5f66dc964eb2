// Each option of either client that changes a key, a reply or a connection, in both major versions.
// These fail if a client changes what src/clients/internals.ts relies on. Sentinel, TLS and ACL
// users are in the shared suite.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { describe, it } from "node:test";
import { setImmediate } from "node:timers/promises";
import { bytes, Cache, entry, NotConfirmedError } from "cacheguard";
import ioredis6 from "ioredis";
import ioredis5 from "ioredis-5";
import redis6 from "redis";
import redis5 from "redis-5";
import { CLUSTER, HOST, noQuery, plainClient, STANDALONE, strictLogger } from "./support.mjs";
import { until } from "./support.mjs";

const VERSION = 2n ** 63n - 2n;
const BINARY_PREFIX = Buffer.from([0xff, 0x00, 0x3a]);
const { BLOB_STRING, SIMPLE_STRING, NUMBER, MAP } = redis6.RESP_TYPES;
const typeMapping = {
  [BLOB_STRING]: Buffer,
  [SIMPLE_STRING]: Buffer,
  [NUMBER]: String,
  [MAP]: Map,
};

function nodeRedisCases({ createClient, createClientPool, createCluster }) {
  const one = (options) => () => createClient({ url: STANDALONE, ...options }).connect();
  const pool = (options) => async () => {
    const client = createClientPool({ url: STANDALONE, ...options }, { maximum: 1 });
    await client.connect();
    return client;
  };
  const many = (options) => () =>
    createCluster({ rootNodes: [{ url: CLUSTER }], ...options }).connect();
  const view = async () => (await one()()).withTypeMapping(typeMapping);
  const selected = async () => {
    const client = await one({ url: `${STANDALONE}/1` })();
    await client.select(4);
    return client;
  };
  const common = {
    "RESP 2": [one({ RESP: 2 })],
    "RESP 3": [one({ RESP: 3 })],
    typeMapping: [one({ RESP: 3, commandOptions: { typeMapping } })],
    withTypeMapping: [view],
    asap: [one({ commandOptions: { asap: true } })],
    database: [one({ database: 2 }), { database: 2 }],
    "a database in the URL": [one({ url: `${STANDALONE}/3` }), { database: 3 }],
    select: [selected, { database: 4 }],
    disableOfflineQueue: [one({ disableOfflineQueue: true })],
    "a pool of one": [pool({ database: 2 }), { database: 2 }],
    "a cluster": [many({ commandOptions: { typeMapping } }), { cluster: true }],
    minimizeConnections: [many({ minimizeConnections: true }), { cluster: true }],
  };
  if (createClient === redis5.createClient) return common;
  return {
    ...common,
    keyPrefix: [one({ keyPrefix: "é:" }), { prefix: "é:" }],
    "a Buffer as keyPrefix": [one({ keyPrefix: BINARY_PREFIX }), { prefix: BINARY_PREFIX }],
    "a pool's keyPrefix": [pool({ keyPrefix: "app:" }), { prefix: "app:" }],
    "a cluster's keyPrefix": [many({ keyPrefix: "app:" }), { prefix: "app:", cluster: true }],
    "a hash tag in keyPrefix": [many({ keyPrefix: "{app}" }), { prefix: "{app}", cluster: true }],
  };
}

function ioredisCases({ Redis, Cluster }) {
  const one = (options) => () => new Redis(STANDALONE, options);
  const many = (options) => () => new Cluster([CLUSTER], options);
  const ready = async () => {
    const client = one({ enableOfflineQueue: false })();
    await once(client, "ready");
    return client;
  };
  const selected = async () => {
    const client = one({ db: 1 })();
    await client.select(4);
    return client;
  };
  const cluster = true;
  return {
    "protocol 2": [one({ protocol: 2 })],
    replyMapping: [one({ protocol: 3, replyMapping: "resp3" })],
    stringNumbers: [one({ stringNumbers: true })],
    keyPrefix: [one({ keyPrefix: "é:" }), { prefix: "é:" }],
    "a Buffer as keyPrefix": [one({ keyPrefix: Buffer.from("a:") }), { prefix: "a:" }],
    db: [one({ db: 2 }), { database: 2 }],
    select: [selected, { database: 4 }],
    lazyConnect: [one({ lazyConnect: true })],
    enableOfflineQueue: [ready],
    showFriendlyErrorStack: [one({ showFriendlyErrorStack: true })],
    enableAutoPipelining: [one({ enableAutoPipelining: true, keyPrefix: "a:" }), { prefix: "a:" }],
    "a cluster's keyPrefix": [many({ keyPrefix: "a:" }), { prefix: "a:", cluster }],
    "a cluster's redisOptions": [
      many({ redisOptions: { keyPrefix: "a:", stringNumbers: true } }),
      { prefix: "a:", cluster },
    ],
    "a cluster's enableAutoPipelining": [many({ enableAutoPipelining: true }), { cluster }],
  };
}

function open(t, client, options) {
  const cache = new Cache(client, {
    ttl: "1h",
    maxWait: "10m",
    logger: strictLogger(t),
    ...options,
  });
  t.after(async () => {
    await cache.close();
    await (client.destroy ?? client.disconnect).call(client);
  });
  return cache;
}

async function useEverything(t, client, { prefix = "", ...where } = {}) {
  const plain = await plainClient(where);
  const cache = open(t, client);
  const [key, tag, filter] = [randomUUID(), randomUUID(), randomUUID()];
  const stored = (name) => Buffer.concat([Buffer.from(prefix), Buffer.from(name)]);

  // The application's own commands meet the same key.
  assert.equal(await cache.fetch(key, () => "灯"), "灯");
  assert.equal(await cache.fetch(key, noQuery), "灯");
  assert.equal(String(await client.get(key)), "灯");
  await client.del(key);
  assert.equal(await cache.fetch(key, () => null), null);
  assert.equal(await cache.fetch(key, noQuery), null);
  assert.equal(await cache.invalidate(key, { version: VERSION }), true);

  // A waiter parks on the same key, and is promoted.
  const token = await plain.lock(stored(key));
  const waiter = cache.fetch(key, ({ floor }) =>
    entry(`${floor}`, { version: floor, tags: [tag] }),
  );
  await plain.awaitWaiter(stored(key));
  await plain.call("CACHE.UNLOCK", stored(key), token);
  assert.equal(await waiter, `${VERSION}`);
  assert.equal(await cache.put(key, "older", { version: VERSION - 1n }), false);
  await cache.invalidateTag(tag);
  assert.equal(await plain.call("CACHE.VALUE", stored(key)), null);

  // A local copy is served with no reply from Redis, and goes when the key changes.
  const local = new Cache(client, { ttl: "1h", localSize: 1 });
  const atOnce = () => Promise.race([local.fetch(key, noQuery), Promise.resolve()]);
  for (const row of ["old", "new"]) {
    await plain.call("SET", stored(key), row);
    await until(async () => (await atOnce()) === row);
  }
  await local.close();

  await cache.filter(filter).rebuild(() => [1], { capacity: 10, errorRate: 1e-9 });
  await cache.filter(filter).add(2);
  assert.equal(await plain.call("CACHE.BFCARD", stored(filter)), 2);
  const keys = [1, 2, 3].map((id) => `${randomUUID()}:${id}`);
  const value = Buffer.from([0, 0xff]);
  const rows = await cache.fetchMany(keys, (missing) => missing.map((each) => [each, value]), {
    codec: bytes,
    guard: { filter, item: (each) => each.at(-1) },
  });
  assert.deepEqual([...rows.values()], [value, value, null]);

  const [queue, counter] = [cache.queue(`{${key}}queue`), `{${key}}likes`];
  assert.equal(await queue.increment(counter, 1, () => 41), 42);
  const flushed = await new Promise((resolve) => {
    const worker = queue.work((writes) => resolve(worker.stop().then(() => writes)));
  });
  assert.deepEqual([flushed[0].key, flushed[0].value], [counter, "42"]);
  assert.equal((await plain.call("CACHE.INSPECT", stored(`{${key}}queue`))).backlog, 0);
}

for (const [name, cases] of Object.entries({
  "node-redis 6": nodeRedisCases(redis6),
  "node-redis 5": nodeRedisCases(redis5),
  "ioredis 6": ioredisCases(ioredis6),
  "ioredis 5": ioredisCases(ioredis5),
})) {
  describe(name, () => {
    for (const [option, [connect, expected]] of Object.entries(cases)) {
      it(option, async (t) => useEverything(t, await connect(), expected));
    }
  });
}

for (const [version, { Redis, Cluster }] of [
  [6, ioredis6],
  [5, ioredis5],
]) {
  for (const cluster of [false, true]) {
    it(`counts once when ioredis ${version} resends${cluster ? " in a cluster" : ""}`, async (t) => {
      const client = cluster ? new Cluster([CLUSTER]) : new Redis(STANDALONE);
      const [plain, id] = [await plainClient({ cluster }), randomUUID()];
      const [queue, key] = [open(t, client).queue(`{${id}}queue`), `{${id}}likes`];
      assert.equal(await queue.increment(key, 1, () => 0), 1);

      const sockets = (cluster ? client.nodes() : [client]).map((node) => node.stream);
      for (const socket of sockets) socket?.pause();
      const lost = assert.rejects(queue.increment(key, 1, noQuery), NotConfirmedError);
      await until(async () => (await plain.client.get(key)) === "2");
      for (const socket of sockets) socket?.destroy();
      await lost;
      assert.equal(await client.get(key), "2");
      if (!cluster) return;

      // A command that got MOVED has not run, and must follow.
      const slot = await client.cluster("KEYSLOT", key);
      client.slots[slot] = client.slots.find(([owner]) => owner !== client.slots[slot][0]).slice();
      assert.equal(await queue.increment(key, 1, noQuery), 3);
    });
  }
}

/** Does what node-redis does to a node that is no longer a primary, but keeps its slots there. */
function drop(cluster, node) {
  const successor = { ...node, client: undefined, connectPromise: undefined };
  const replaced = (shard) => (shard.master === node ? { master: successor } : shard);
  cluster._slots.slots = cluster.slots.map(replaced);
  cluster.masters[cluster.masters.indexOf(node)] = successor;
  cluster.nodeByAddress.set(node.address, successor);
  node.client.destroy();
}

for (const [version, { createCluster }] of [
  [6, redis6],
  [5, redis5],
]) {
  it(`resends an invalidation but no increment when node-redis ${version} drops a node`, async (t) => {
    const client = await createCluster({ rootNodes: [{ url: CLUSTER }] }).connect();
    const [cache, id] = [open(t, client), randomUUID()];
    const [queue, likes, row] = [cache.queue(`{${id}}queue`), `{${id}}likes`, `{${id}}row`];
    assert.equal(await queue.increment(likes, 1, () => 0), 1);

    await client.set(row, "Lamp");
    const node = client.slots[await client.masters[0].client.clusterKeySlot(id)].master;
    const admin = await node.client.duplicate().connect();
    t.after(() => admin.destroy());
    await admin.clientPause(600_000, "WRITE");
    const lost = assert.rejects(queue.increment(likes, 1, noQuery), NotConfirmedError);
    const resent = cache.invalidate(row, { retryFor: "1h" });
    const isHeld = async (name) => (await admin.clientList()).some(({ cmd }) => cmd === name);
    try {
      await until(async () => (await admin.info("clients")).includes("blocked_clients:1"));
      drop(client, node);
      await Promise.race([until(() => isHeld("cache.invalidate")), resent]);
    } finally {
      await admin.clientUnpause();
    }
    await Promise.all([lost, resent]);
    assert.deepEqual(await admin.mGet([row, likes]), [null, "1"]);
  });

  it(`reads when node-redis ${version} drops a node that it is connecting to`, async (t) => {
    const options = { rootNodes: [{ url: CLUSTER }], minimizeConnections: true };
    const client = await createCluster(options).connect();
    const read = open(t, client).fetch(randomUUID(), () => "row");
    const connecting = () => client.masters.find((node) => node.client);
    while (!connecting()) await undefined;
    const node = connecting();
    await once(node.client, "connect");
    await setImmediate(); // The handshake has begun, and no reply has been read.
    drop(client, node);
    assert.equal(await read, "row");
  });
}

it("keeps each wait shorter than the client's timeouts", async (t) => {
  const socket = { host: HOST, port: process.env.STANDALONE_PORT, socketTimeout: 8000 };
  for (const client of [
    await redis6.createClient({ socket }).connect(),
    await redis6
      .createClient({ url: STANDALONE, commandOptions: { timeout: 8000, rejectInFlight: true } })
      .connect(),
    new ioredis6.Redis(STANDALONE, { commandTimeout: 8000 }),
    new ioredis6.Redis(STANDALONE, { socketTimeout: 8000 }),
  ]) {
    const [plain, key] = [await plainClient(), randomUUID()];
    const waits = await plain.watch(t, key);
    const token = await plain.lock(key);
    const waiter = open(t, client).fetch(key, noQuery);
    await plain.awaitWaiter(key);
    await plain.call("CACHE.SETJITTER", key, "row", "1h", "TOKEN", token);
    assert.equal(await waiter, "row");
    await until(() => waits.some((line) => line.includes('"WAIT" "4000ms"')));
  }
});

it("leaves node-redis's client-side cache as it is", async (t) => {
  const clientSideCache = new redis6.BasicClientSideCache();
  const client = await redis6.createClient({ url: STANDALONE, clientSideCache }).connect();
  const [plain, cache, key] = [await plainClient(), open(t, client), randomUUID()];
  await client.get(randomUUID());
  const token = await plain.lock(key);
  const waiter = cache.fetch(key, () => "row");
  await plain.awaitWaiter(key);
  await plain.call("CACHE.UNLOCK", key, token);
  assert.equal(await waiter, "row");
  await cache.close();
  assert.equal(clientSideCache.size(), 1);
});

it("asks again instead of parking, with node-redis's multi-database client", async (t) => {
  const [plain, key] = [await plainClient(), randomUUID()];
  const token = await plain.lock(key);
  const reads = await plain.watch(t, `getlock" "${key}`);
  const databases = [{ options: { url: STANDALONE } }];
  const client = await redis6.createMultiDbClient({ databases }).client.connect();
  const waiter = open(t, client).fetch(key, noQuery);
  await until(() => reads.length >= 2);
  await plain.call("CACHE.SETJITTER", key, "row", "1h", "TOKEN", token);
  assert.equal(await waiter, "row");
});

for (const [name, connect] of Object.entries({
  "node-redis": () => redis6.createCluster({ rootNodes: [{ url: CLUSTER }] }).connect(),
  "ioredis 6": () => new ioredis6.Cluster([CLUSTER]),
  "ioredis 5": () => new ioredis5.Cluster([CLUSTER]),
})) {
  it(`sends each key straight to its node, with the cluster client of ${name}`, async (t) => {
    const { client: cluster } = await plainClient({ cluster: true });
    const nodes = await Promise.all(cluster.masters.map((node) => cluster.nodeClient(node)));
    const moved = async (node) => /MOVED.*/.exec(await node.info("errorstats"))?.[0];
    const errors = () => Promise.all(nodes.map(moved));
    const [cache, before] = [open(t, await connect()), await errors()];
    for (let count = 0; count < 20; count++) await cache.fetch(randomUUID(), () => "row");
    assert.deepEqual(await errors(), before);
  });
}
