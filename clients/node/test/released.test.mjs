// What a program written for 0.1.0 does. It also runs against the 0.1.0 module.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient, createCluster } from "redis";
import { Cache, ShedError } from "cacheguard";
import { noQuery, slowQuery, until, url } from "./support.mjs";

const standalone = await createClient({ url: url(process.env.STANDALONE_PORT) }).connect();
const cluster = createCluster({ rootNodes: [{ url: url(process.env.CLUSTER_PORT) }] });
await cluster.connect();
after(() => Promise.all([standalone.close(), cluster.close()]));

const down = () => Promise.reject(new Error("the database is down"));

for (const [name, client, nodes] of [
  ["standalone", standalone, [standalone]],
  ["cluster", cluster, await Promise.all(cluster.masters.map((node) => cluster.nodeClient(node)))],
]) {
  const cache = new Cache(client);
  const stat = async (prefix) => {
    const reports = await Promise.all(nodes.map((node) => node.info("everything")));
    return reports.reduce((sum, info) => sum + parseInt(String(info).split(prefix)[1] ?? "0"), 0);
  };

  describe(name, () => {
    it("loads once for a crowd on one connection", async () => {
      const [key, query] = [randomUUID(), slowQuery()];
      const crowd = Array.from({ length: 100 }, () => cache.fetch(key, 60, query.run));
      await until(() => query.calls > 0);
      query.finish("row");
      assert.deepEqual(new Set(await Promise.all(crowd)), new Set(["row"]));
      assert.equal(query.calls, 1);
    });

    it("sends each key straight to its node, with its ttl in seconds", async () => {
      const moved = await stat("errorstat_MOVED:count=");
      for (const key of Array.from({ length: 20 }, () => randomUUID())) {
        await cache.fetch(key, 3600, async () => "row");
        assert.ok(Math.abs((await client.ttl(key)) - 3750) <= 210);
      }
      assert.equal(await stat("errorstat_MOVED:count="), moved);
    });

    it("tells a missing row from an empty one", async () => {
      for (const row of [null, ""]) {
        const key = randomUUID();
        assert.equal(await cache.fetch(key, 60, async () => row), row);
        assert.equal(await cache.fetch(key, 60, noQuery), row);
      }
    });

    it("calls a loader with no argument, and takes text in a Buffer", async () => {
      const page = async (size = 10) => `${size} rows`;
      assert.equal(await cache.fetch(randomUUID(), 60, page), "10 rows");
      const key = randomUUID();
      await cache.fetch(key, 60, async () => Buffer.from("é"));
      assert.equal(await cache.fetch(key, 60, noQuery), "é");
    });

    it("does not store a row read before a delete", async () => {
      const key = randomUUID();
      assert.equal(await cache.fetch(key, 60, () => client.del(key).then(() => "old")), "old");
      assert.equal(await cache.fetch(key, 60, async () => "new"), "new");
    });

    it("unlocks after a failure, and sheds in the backoff", async () => {
      const key = randomUUID();
      await assert.rejects(cache.fetch(key, 60, down), /database is down/);
      await assert.rejects(
        cache.fetch(key, 60, noQuery),
        (e) => e instanceof ShedError && e.retryAfter > 0,
      );
    });

    it("returns the row and unlocks when the fill fails", async (t) => {
      const warn = t.mock.method(console, "warn", () => undefined);
      const limit = (bytes) => Promise.all(nodes.map((node) => node.configSet("maxmemory", bytes)));
      const key = randomUUID();
      const row = await cache.fetch(key, 60, () => limit("1").then(() => "row"));
      await limit("0");
      assert.deepEqual([row, await client.exists(key), warn.mock.callCount()], ["row", 0, 1]);
    });

    it("gives up waiting at maxWait", async () => {
      const [key, impatient] = [randomUUID(), new Cache(client, { maxWait: 0.02 })];
      await cache.fetch(key, 60, () =>
        assert.rejects(impatient.fetch(key, 60, noQuery), ShedError).then(() => "row"),
      );
    });

    it("serves stale during a refresh, and after a failed one", async (t) => {
      const warn = t.mock.method(console, "warn", () => undefined);
      const [key, query, hot] = [randomUUID(), slowQuery(), new Cache(client, { stale: 3600 })];
      await hot.fetch(key, 0.001, async () => "old");
      await sleep(5); // At least the ttl and its jitter.
      const refresher = hot.fetch(key, 0.001, query.run);
      assert.equal(await hot.fetch(key, 0.001, query.run), "old");
      query.finish("new");
      assert.equal(await refresher, "new");
      await sleep(5);
      assert.equal(await hot.fetch(key, 60, down), "new");
      assert.equal(warn.mock.callCount(), 1);
    });

    it("refuses a ttl that is not positive", () =>
      assert.rejects(cache.fetch(randomUUID(), 0, noQuery), RangeError));
  });
}
