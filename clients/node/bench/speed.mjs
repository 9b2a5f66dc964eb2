// The library beside the client's plain GET and SETEX: `clients/bench node`.
// The floor is the module's commands sent bare, with no library. The three take turns in short
// rounds, so that a slow moment of the machine falls on all.

import { Cache, json } from "cacheguard";
import { Redis } from "ioredis";
import { createClient } from "redis";

const ROUNDS = 200;
const WARM_UP_ROUNDS = 60;
const CACHED = Array.from({ length: 1000 }, (_, id) => `bench:product:${id}`);
const PAGE = CACHED.slice(0, 50);

const url = `redis://127.0.0.1:${process.env.STANDALONE_PORT}`;
const row = { id: 42, name: "Lamp", price: 1999, description: "x".repeat(200) };
const query = async () => row;
const noQuery = () => Promise.reject(new Error("not a hit"));
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

let count = 0;
const cachedKey = () => CACHED[count++ % CACHED.length];
const newKey = () => `bench:${process.pid}:${count++}`;
const eitherKey = () => (Math.random() < 0.5 ? cachedKey() : newKey());

/** Gives the microseconds that a call takes, while this many callers each call in a loop. */
async function latency(call, callers) {
  const calls = callers === 1 ? 50 : 10;
  const loop = async () => {
    for (let i = 0; i < calls; i++) await call();
  };
  const started = performance.now();
  await Promise.all(Array.from({ length: callers }, loop));
  return ((performance.now() - started) * 1000) / calls;
}

/** `target` is the most that the library's time may be, as a multiple of the plain commands'. */
async function compare(title, callers, target, ...calls) {
  const times = new Map(calls.map((call) => [call, []]));
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    for (const call of round % 2 ? calls : calls.toReversed()) {
      const time = await latency(call, callers);
      if (round >= 0) times.get(call).push(time);
    }
  }
  const [theirs, ours, bare] = [...times.values()].map(median);
  const ratio = ours / theirs;
  const figures = `plain ${theirs.toFixed(1)} µs, ours ${ours.toFixed(1)} µs, ${ratio.toFixed(2)}x`;
  const verdict = target ? (ratio <= target ? "met" : "MISSED") : "";
  const speed = `(throughput ${(1 / ratio).toFixed(2)}x)`;
  const floor = bare ? `floor ${(bare / theirs).toFixed(2)}x` : "";
  console.log(
    `  ${`${title}, ${callers} at a time`.padEnd(36)} ${figures} ${speed} ${floor}  ${verdict}`,
  );
}

const clients = {
  "node-redis": () => createClient({ url }).connect(),
  ioredis: () => new Redis(url),
  "ioredis, auto-pipelining": () => new Redis(url, { enableAutoPipelining: true }),
};

for (const [name, connect] of Object.entries(clients)) {
  console.log(name);
  const client = await connect();
  const cache = new Cache(client, { ttl: "1h", codec: json });
  const [setex, mget] = [client.setEx ?? client.setex, client.mGet ?? client.mget];
  const aside = async (key) => {
    const stored = await client.get(key);
    if (stored !== null) return JSON.parse(stored);
    const loaded = await query();
    await setex.call(client, key, 3600, JSON.stringify(loaded));
    return loaded;
  };
  const send = (...words) => (client.call ? client.call(...words) : client.sendCommand(words));
  const hit = async (key) => JSON.parse(await send("cache.fresh", key));
  const lock = async (key) => {
    const [, stored, token] = await send("cache.getlock", key, "WITHTTL", "WITHVERSION");
    if (!token) return JSON.parse(stored);
    const loaded = await query();
    await send("cache.setjitter", key, JSON.stringify(loaded), "3600000ms", "TOKEN", token);
    return loaded;
  };
  const workload = (title, callers, target, key, bare) =>
    compare(
      title,
      callers,
      target,
      () => aside(key()),
      () => cache.fetch(key(), query),
      () => bare(key()),
    );
  await cache.putMany(CACHED.map((key) => [key, row]));
  await workload("a hit", 1, 1.05, cachedKey, hit);
  await workload("a hit", 64, 1.05, cachedKey, hit);
  const page = async () => (await mget.call(client, PAGE)).map((text) => JSON.parse(text));
  await compare("50 hits", 1, undefined, page, () => cache.fetchMany(PAGE, noQuery));
  await workload("a miss and its fill", 1, 1.25, newKey, lock);
  await workload("50% hits", 16, 1 / 0.9, eitherKey, lock);
  const local = new Cache(client, { ttl: "1h", codec: json, localSize: CACHED.length });
  const copied = () => local.fetch(PAGE[count++ % PAGE.length], noQuery);
  await compare("a local hit", 1, undefined, () => aside(cachedKey()), copied);
  await local.close();
  await cache.close();
  await client.quit();
}
