// What is particular to JavaScript. The shared suite has the behaviour common to all libraries.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { getEventListeners } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { runInNewContext } from "node:vm";
import fastifyError from "@fastify/error";
import { ForbiddenException, NotFoundException, ServiceUnavailableException } from "@nestjs/common";
import { bytes, Cache, ClosedError, entry, json, jsonWith, ShedError } from "cacheguard";
import httpError from "http-errors";
import { Redis } from "ioredis";
import { createClient } from "redis";
import ts from "typescript";
import { noQuery, plainClient, slowQuery, STANDALONE, strictLogger, until } from "./support.mjs";

async function setUp(t, options, clientOptions) {
  const plain = await plainClient();
  const client = await createClient({ url: STANDALONE, ...clientOptions }).connect();
  const cache = new Cache(client, { ttl: "1h", logger: strictLogger(t), ...options });
  t.after(() => cache.close().then(() => client.destroy()));
  return { cache, client, plain, key: randomUUID() };
}

it("takes a duration as seconds, with a unit, or from Temporal", async (t) => {
  const { cache, plain, key } = await setUp(t, { jitter: 0 });
  for (const ttl of [7200, "7200", " 2 H ", "120m", "7200000ms", { total: () => 7_200_000 }]) {
    await cache.put(key, "row", { ttl });
    assert.ok(Math.abs((await plain.client.ttl(key)) - 7140) <= 60, `${ttl}`);
  }
  for (const ttl of [NaN, Infinity, -1, "", "1,5s", "5 parsecs", new Date(), true]) {
    await assert.rejects(cache.fetch(key, ttl, noQuery), { name: "RangeError", message: /^ttl/ });
  }
  await assert.rejects(cache.put(key, "row", { jitter: 0.1 }), /ambiguous/);
});

it("rejects, and never throws, on arguments in the wrong place", async (t) => {
  const { cache, client, key } = await setUp(t);
  await assert.rejects(cache.fetch(42, noQuery), /key must be a string/);
  await assert.rejects(cache.fetch(key, noQuery, 60), /such as { ttl }/);
  await assert.rejects(cache.fetch(key, 60, Promise.resolve("row")), /loader must be a function/);
  await assert.rejects(cache.fetchMany(key, noQuery), /keys must be an array/);
  await assert.rejects(cache.put(key, "row", { tags: "lamps" }), /tags must be an array/);
  await assert.rejects(cache.filter(key).rebuild([1], { capacity: 1 }), /scan must be a function/);
  await assert.rejects(new Cache(client).fetch(key, noQuery), /ttl is needed/);
  assert.throws(() => new Cache(Promise.resolve(client)), /node-redis or ioredis client/);
  assert.throws(() => new Cache(client, { codec: "json" }), /codec must be/);
  assert.equal(await client.exists(key), 0);
});

it("keeps versions above 2^53 exact, and refuses a number that cannot be", async (t) => {
  const { cache, key } = await setUp(t);
  await assert.rejects(cache.invalidate(key, { version: 2 ** 53 }), /a bigint or a string/);
  await assert.rejects(cache.invalidate(key, { version: 2n ** 63n }), /2\^63 - 1/);
  await cache.invalidate(key, { version: "9007199254740993", hold: "1h" });
  assert.equal(await cache.put(key, "old", { version: 9007199254740992n }), false);
  assert.equal(
    await cache.fetch(key, ({ floor }) => typeof floor + floor),
    "bigint9007199254740993",
  );
});

it("never gives a rounded sum", async (t) => {
  const { cache, key } = await setUp(t);
  const queue = cache.queue(randomUUID());
  assert.equal(await queue.increment(key, 1n, () => 2n ** 53n), 2n ** 53n + 1n);
  await assert.rejects(queue.increment(key, 1, noQuery), /was counted/);
  for (const stringNumbers of [true, false]) {
    const client = new Redis(STANDALONE, { stringNumbers });
    t.after(() => client.disconnect());
    const sum = new Cache(client, { ttl: 60 }).queue(randomUUID()).increment(key, 1n, noQuery);
    if (stringNumbers) assert.equal(await sum, 2n ** 53n + 3n);
    else await assert.rejects(sum, /stringNumbers/);
  }
});

class Brand {
  name = "Acme";
}

it("gives a miss and a hit what the loader gave, and stores plain JSON where it can", async (t) => {
  const { cache, client } = await setUp(t, { codec: jsonWith(Brand) });
  const plain = [0, false, "", "js:", "\ud800", [[], {}], JSON.parse('{"__proto__":{"a":null}}')];
  const cycle = { brand: new Brand() };
  cycle.brand.lamp = cycle;
  const others = [
    ...[new Date(0), NaN, -Infinity, -0, 2n ** 70n, /lamp/i, Buffer.from([255]), new Int16Array(2)],
    ...[{ gone: undefined }, [undefined], new Array(2), Object.assign([1], { more: 2 })],
    ...[new Map([[new Brand(), new Set([new Brand()])]]), Object.create(null), cycle],
    ...[Object.assign(new Date(), { zone: "UTC" }), new Float64Array([1, 2, 3]).subarray(1)],
    ...[new Map([[[1], [[2]]]]), { ["__proto__"]: { at: 1n }, toString: "\ud800" }],
  ];
  for (const value of [...plain, ...others].flatMap((each) => [each, { rows: [each] }])) {
    const key = randomUUID();
    assert.deepEqual(await cache.fetch(key, () => value), value);
    assert.deepEqual(await cache.fetch(key, noQuery), value);
    const stored = await client.get(key);
    if (plain.some((each) => Object.is(each, value.rows ? value.rows[0] : value)))
      assert.equal(stored, JSON.stringify(value));
    else assert.throws(() => JSON.parse(stored), SyntaxError);
  }
});

it("encodes equal values to equal bytes, however the engine holds them", () => {
  const row = (sizes, name) => ({ at: new Date(0), sizes, name });
  const name = "a lamp with a long name";
  const [doubles, holey] = [[0.5, 2].fill(1, 0, 1), new Array(2).fill(2).fill(1, 0, 1)];
  const expected = json.encode(row([1, 2], name));
  assert.equal(json.encode(row(doubles, name)), expected);
  assert.equal(json.encode(row(holey, name)), expected);
  assert.equal(json.encode(row([1, 2], `${name}€`.slice(0, -1))), expected);
});

it("refuses a class whose private fields a compiler has moved out of it", () => {
  const source = "class Money { #cents = 1; cents() { return this.#cents; } }; Money";
  const Money = runInNewContext(ts.transpile(source, { target: ts.ScriptTarget.ES2021 }));
  assert.throws(() => jsonWith(Money), /private/);
  jsonWith(
    class Open {
      _privateField = 1;
    },
  );
});

it("names the field that a hit would lack, on the first miss", async (t) => {
  const { cache, client, key } = await setUp(t, { codec: json });
  for (const [value, message] of [
    [{ rows: [{ brand: new Brand() }] }, /value\.rows\.0\.brand.*jsonWith\(Brand\)/],
    [{ at: new (class Moment extends Date {})() }, /value\.at.*Moment/],
    [{ index: new Map([[1, new URL("redis://a")]]) }, /value\.index.*URL/],
    [{ toJSON: () => 1 }, /value\.toJSON.*function/],
    [{ kind: Symbol() }, /value\.kind.*symbol/],
    [{ [Symbol("id")]: 1 }, /Symbol\(id\).*hidden/],
    [Object.defineProperty({}, "secret", { value: 1 }), /value\.secret.*hidden/],
    [Object.create({ inherited: 1 }), /cannot store value/],
  ]) {
    await assert.rejects(
      cache.fetch(key, () => value),
      { name: "TypeError", message },
    );
  }
  assert.equal(await client.exists(key), 0);
  class Money {
    #cents = 0;
    cents = () => this.#cents;
  }
  for (const type of [Money, class Euros extends Money {}, URL, Error]) {
    assert.throws(() => jsonWith(type), /private/);
  }
  assert.throws(() => jsonWith(Brand, class Brand extends Array {}), /unlike the others/);
});

it("keeps built-in classes when the application has its own, as under Jest", () => {
  const file = new URL("../dist/json.js", import.meta.url);
  const script = `${readFileSync(file)}
    const { encode, decode } = exports.json;
    const row = decode(Buffer.from(encode({ at: new Map([[1, [new Date()]]]) })));
    [row instanceof Object, row.at instanceof Map, row.at.get(1)[0] instanceof Date].join();`;
  const globals = { exports: {}, require: createRequire(file), Buffer };
  assert.equal(runInNewContext(script, globals), "true,true,true");
});

it("loads again what another codec stored with a class that this one lacks", async (t) => {
  const { cache, key } = await setUp(t, { codec: json, logger: { warn() {} } });
  await cache.put(key, new Brand(), { codec: jsonWith(Brand) });
  assert.equal(await cache.fetch(key, () => "row"), "row");
});

it("refuses a key or a text that UTF-8 would change", async (t) => {
  const { cache, key } = await setUp(t);
  await assert.rejects(cache.fetch("\ud800", noQuery), /surrogate/);
  await assert.rejects(
    cache.fetch(key, () => "😀".slice(0, 1)),
    /surrogate/,
  );
});

it("takes a framework's 4xx and the user's errors as answers, and nothing else", async (t) => {
  class NotFoundError extends Error {}
  const passError = (error) => error instanceof RangeError;
  const { cache } = await setUp(t, { stale: "1h", passError, logger: { warn() {} } });
  const answers = [new NotFoundException(), new ForbiddenException(), httpError(404), RangeError()];
  answers.push(fastifyError("FORBIDDEN", "forbidden", 403)());
  const upstream = Object.assign(new Error(), { status: 404, statusCode: 404 });
  const failures = [
    new ServiceUnavailableException(),
    httpError(500),
    fastifyError("BROKEN", "broken")(),
    new NotFoundError(),
    upstream,
  ];
  for (const error of [...answers, ...failures]) {
    const key = randomUUID();
    await cache.put(key, "old");
    await cache.invalidate(key, { stale: "1h" });
    const result = await cache.fetch(key, () => Promise.reject(error)).catch((thrown) => thrown);
    assert.equal(result, answers.includes(error) ? error : "old");
  }
});

it("gives each of 20 requests for a missing id its own 404", async (t) => {
  const { cache, key } = await setUp(t);
  const request = async () => {
    const own = new NotFoundException();
    await assert.rejects(
      cache.fetch(key, () => Promise.reject(own)),
      (error) => error === own,
    );
  };
  await Promise.all(Array.from({ length: 20 }, request));
});

it("tells a stored replacement character from bytes that are not UTF-8", async (t) => {
  const warnings = [];
  const { cache, client, key } = await setUp(t, { logger: { warn: (e) => warnings.push(e) } });
  await client.set(key, "a\uFFFD");
  assert.equal(await cache.fetch(key, noQuery), "a\uFFFD");
  await client.set(key, Buffer.from([0x61, 0xff]));
  assert.equal(await cache.fetch(key, () => "row"), "row");
  assert.equal(warnings.length, 1);
});

it("gives each caller a Buffer of its own, under a key that is one", async (t) => {
  const { cache } = await setUp(t, { codec: bytes });
  const [key, row] = [Buffer.from(`\xff${randomUUID()}`, "latin1"), new Uint8Array([1, 2])];
  const [first, second] = await Promise.all([1, 2].map(() => cache.fetch(key, () => row)));
  first.fill(0);
  assert.deepEqual([second, row], [Buffer.from([1, 2]), new Uint8Array([1, 2])]);
});

it("takes a batch's rows as a Map, pairs or an object, but only under their keys", async (t) => {
  const { cache, client } = await setUp(t);
  for (const shape of [(pairs) => new Map(pairs), (pairs) => pairs, Object.fromEntries]) {
    const [a, b] = [randomUUID(), randomUUID()];
    const rows = await cache.fetchMany([b, a, b], () => shape([[a, entry("A", { ttl: "1d" })]]));
    assert.deepEqual(
      [...rows],
      [
        [b, null],
        [a, "A"],
      ],
    );
    assert.ok((await client.ttl(a)) > 80_000);
  }
  const key = randomUUID();
  await assert.rejects(
    cache.fetchMany([key], () => new Map([[42, "row"]])),
    /not one of the keys/,
  );
  async function* stream() {
    yield [key, "row"];
  }
  for (const loader of [() => ["row"], stream, () => new Response("{}")]) {
    await assert.rejects(cache.fetchMany([key], loader), /must be a Map/);
  }
  assert.equal(await client.exists(key), 0);
});

it("runs a loader in its own caller's async context, after a takeover too", async (t) => {
  const { cache, key } = await setUp(t);
  const [storage, controller, first] = [
    new AsyncLocalStorage(),
    new AbortController(),
    slowQuery(),
  ];
  const leader = storage.run("first", () => cache.fetch(key, first.run, controller));
  const follower = storage.run("second", () =>
    cache.fetch(key, () => storage.getStore(), new AbortController()),
  );
  await until(() => first.calls === 1);
  const reason = new Error("the request was closed");
  controller.abort(reason);
  await assert.rejects(leader, (error) => error === reason); // Though its loader ignores the signal.
  assert.equal(await follower, "second");
});

it("loads nothing under a signal that has aborted, but leaves no old row", async (t) => {
  const { cache, client, key } = await setUp(t);
  const signal = AbortSignal.abort();
  await assert.rejects(cache.fetch(key, noQuery, { signal }), { name: "AbortError" });
  for (const change of [
    () => cache.invalidate(key, { signal }),
    () => cache.invalidateTag(key, { signal }),
    () => cache.put(key, "new", { signal }),
  ]) {
    await cache.put(key, "old", { tags: [key] });
    await assert.rejects(change(), { name: "AbortError" });
    await client.ping();
    assert.equal(await cache.fetch(key, () => "new"), "new");
  }
});

it("gives no other caller the abort of a loader's own signal", async (t) => {
  const { cache, key } = await setUp(t);
  const [request, started] = [new AbortController(), slowQuery()];
  const query = () => (started.run(), sleep(60_000, "late", { signal: request.signal }));
  const [first, second] = [cache.fetch(key, query), cache.fetch(key, () => "row")];
  await until(() => started.calls === 1);
  request.abort();
  await assert.rejects(first, { name: "AbortError" });
  assert.equal(await second, "row");
});

it("adds one listener to a signal, however many calls share it, and removes it", async (t) => {
  const { cache } = await setUp(t);
  const [{ signal }, query] = [new AbortController(), slowQuery()];
  const calls = Array.from({ length: 50 }, () => cache.fetch(randomUUID(), query.run, { signal }));
  await until(() => query.calls === 50);
  assert.equal(getEventListeners(signal, "abort").length, 1);
  query.finish("row");
  await Promise.all(calls);
  assert.equal(getEventListeners(signal, "abort").length, 0);
});

it("shares a load between caches on one client, and closes each by itself", async (t) => {
  const { cache, client, plain, key } = await setUp(t, { maxWait: Infinity });
  const token = await plain.lock(key);
  const other = new Cache(client, { maxWait: "1h" });
  const closed = assert.rejects(other.fetch(key, 60, noQuery), ClosedError);
  const waiter = cache.fetch(key, noQuery);
  await plain.awaitWaiter(key);
  await other.close();
  await closed;
  assert.equal((await plain.call("CACHE.INSPECT", key)).waiters, 1);
  await plain.call("CACHE.SETJITTER", key, "row", "1h", "TOKEN", token);
  assert.equal(await waiter, "row");
});

it("asks once with a maxWait of 0", async (t) => {
  const { cache, plain, key } = await setUp(t, { maxWait: 0, shedAtMaxWait: true });
  assert.equal(await cache.fetch(randomUUID(), () => "row"), "row");
  await plain.lock(key);
  await assert.rejects(cache.fetch(key, noQuery), ShedError);
});

it("logs a faulty onEvent, and goes on", async (t) => {
  const warnings = [];
  const onEvent = ({ type }) => (type === "miss" ? assert.fail() : Promise.reject(new Error()));
  const { cache, key } = await setUp(t, { onEvent, logger: { warn: (e) => warnings.push(e) } });
  assert.equal(await cache.fetch(key, () => "row"), "row");
  assert.equal(warnings.length, 2);
});

it("gives a loader its argument when the ttl comes before it", async (t) => {
  const { cache, key } = await setUp(t);
  assert.equal(await cache.fetch(key, 60, ({ signal }) => `${signal.aborted}`), "false");
});

it("never waits in another database, if it may not ask which one was selected", async (t) => {
  const [plain, username] = [await plainClient({ database: 4 }), randomUUID()];
  await plain.call("ACL", "SETUSER", username, "on", ">secret", "~*", "+@all", "-client|info");
  const { cache, client, key } = await setUp(t, {}, { username, password: "secret" });
  await client.set(key, "database 0");
  await client.select(4);
  const [token, reads] = [await plain.lock(key), await plain.watch(t, key)];
  const waiter = cache.fetch(key, noQuery);
  await until(() => reads.filter((line) => line.includes("getlock")).length > 1);
  await plain.call("CACHE.SETJITTER", key, "database 4", "1h", "TOKEN", token);
  assert.equal(await waiter, "database 4");
});
