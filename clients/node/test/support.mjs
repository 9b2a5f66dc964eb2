import assert from "node:assert/strict";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient, createCluster } from "redis";

export const HOST = "127.0.0.1";

export const url = (port) => `redis://${HOST}:${port ?? assert.fail("run clients/test node")}`;

export const noQuery = async () => assert.fail("the database was queried");

export async function until(condition) {
  while (!(await condition())) await sleep(2);
}

/** A query that runs until the test gives it its result. */
export function slowQuery() {
  const query = { calls: 0, finish: undefined, run };
  const result = new Promise((resolve) => (query.finish = resolve));
  function run() {
    query.calls++;
    return result;
  }
  return query;
}

export const STANDALONE = url(process.env.STANDALONE_PORT);
export const CLUSTER = url(process.env.CLUSTER_PORT);

const plainClients = new Map();
after(() => plainClients.forEach(({ client }) => client.destroy()));

/** A client of the tests' own, with no option set. */
export async function plainClient({ cluster = false, database = 0 } = {}) {
  const id = cluster ? "cluster" : database;
  if (!plainClients.has(id)) {
    const client = cluster
      ? createCluster({ rootNodes: [{ url: CLUSTER }] })
      : createClient({ url: STANDALONE, database });
    plainClients.set(id, { client, connected: client.connect() });
  }
  const client = await plainClients.get(id).connected;
  const call = (...args) =>
    cluster ? client.sendCommand(args[1], false, args) : client.sendCommand(args);
  return {
    client,
    call,
    lock: async (key) => (await call("CACHE.GETLOCK", key))[2],
    awaitWaiter: (key) => until(async () => (await call("CACHE.INSPECT", key))?.waiters > 0),
    /** Collects the lines of MONITOR that contain `text`. */
    async watch(t, text) {
      const [monitor, lines] = [await client.duplicate().connect(), []];
      t.after(() => monitor.destroy());
      await monitor.monitor((line) => line.includes(text) && lines.push(line));
      return lines;
    },
  };
}

/** A logger for caches that must have nothing to complain of. */
export function strictLogger(t) {
  const warnings = [];
  t.after(() => assert.deepEqual(warnings, []));
  return { warn: (error) => warnings.push(error) };
}
