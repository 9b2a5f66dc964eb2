// A hit beside the client's plain GET: `clients/bench node`.
// The two take turns in short rounds, so that a slow moment of the machine falls on both.

import { Cache, json } from "cacheguard";
import { Redis } from "ioredis";
import { createClient } from "redis";

const ROUNDS = 200;
const WARM_UP_ROUNDS = 30;
const TARGET = 1.05;
const KEY = "bench:product";
const PAGE = Array.from({ length: 50 }, (_, id) => `${KEY}:${id}`);

const url = `redis://127.0.0.1:${process.env.STANDALONE_PORT}`;
const row = { id: 42, name: "Lamp", price: 1999, description: "x".repeat(200) };
const noQuery = () => Promise.reject(new Error("not a hit"));
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

/** Gives the microseconds that a call takes, while this many callers each call in a loop. */
async function latency(call, callers) {
  const calls = callers === 1 ? 100 : 10;
  const loop = async () => {
    for (let i = 0; i < calls; i++) await call();
  };
  const started = performance.now();
  await Promise.all(Array.from({ length: callers }, loop));
  return ((performance.now() - started) * 1000) / calls;
}

async function compare(title, plain, cached, callers) {
  const times = new Map([plain, cached].map((call) => [call, []]));
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    for (const call of round % 2 ? [plain, cached] : [cached, plain]) {
      const time = await latency(call, callers);
      if (round >= 0) times.get(call).push(time);
    }
  }
  const [get, hit] = [...times.values()].map(median);
  const verdict = hit / get <= TARGET ? "met" : "MISSED";
  const figures = `GET ${get.toFixed(1)} µs, hit ${hit.toFixed(1)} µs, ${(hit / get).toFixed(3)}x`;
  console.log(`  ${`${title}, ${callers} at a time`.padEnd(46)} ${figures}  ${verdict}`);
}

const clients = {
  "node-redis": () => createClient({ url }).connect(),
  ioredis: () => new Redis(url),
  "ioredis, auto-pipelining": () => new Redis(url, { enableAutoPipelining: true }),
};

for (const [name, connect] of Object.entries(clients)) {
  const client = await connect();
  const cache = new Cache(client, { ttl: "1h", codec: json });
  await cache.put(KEY, row);
  const plain = async () => JSON.parse(await client.get(KEY));
  for (const callers of [1, 64]) {
    await compare(name, plain, () => cache.fetch(KEY, noQuery), callers);
  }
  for (const key of PAGE) await cache.put(key, row);
  const mget = (client.mGet ?? client.mget).bind(client);
  const page = async () => (await mget(PAGE)).map((text) => JSON.parse(text));
  await compare(`${name}, 50 keys`, page, () => cache.fetchMany(PAGE, noQuery), 1);
  await cache.close();
  await client.quit();
}
