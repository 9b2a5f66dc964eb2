import { decodeText, readsText } from "../codec.js";
import type { Key } from "../key.js";
import type { Loader, ManyLoader } from "../loader.js";
import type { Policy } from "../options.js";
import { abortable } from "../signals.js";
import type { Context } from "./context.js";
import { Fetch } from "./fetch.js";
import { now } from "./line.js";
import type { Load } from "./load.js";
import { ownLoad } from "./nesting.js";
import { queryMany, queryOne } from "./queries.js";
import { runInnerLoader, type Job } from "./run-loader.js";

/** A key that `CACHE.FRESH` did not serve, with the command's error if it had one. */
type Unserved = [key: Key, failure: unknown];

/** A hit is one command and a decode. Nothing else is set up until the key has missed. */
export function fetchOne(
  context: Context,
  policy: Policy,
  key: Key,
  loader: Loader<unknown>,
  signal: AbortSignal | undefined,
): Promise<unknown> {
  const own = ownLoad(context, key);
  if (own) {
    const job = { context, policy, query: queryOne(loader) };
    return runInnerLoader(job, [own], signal).then(([pair]) => pair?.[1]);
  }
  const began = now();
  const miss = async (failure?: unknown): Promise<unknown> => {
    const job = { context, policy, query: queryOne(loader) };
    return (await fetchUnserved(job, [[key, failure]], began, signal)).get(key);
  };
  return abortable(fresh(context, policy, key), signal).then(
    (reply) => {
      const value = useFresh(context, policy, key, reply);
      return value === undefined ? miss() : value;
    },
    (error) => miss(context.server.freshError(error)),
  );
}

export async function fetchMany(
  context: Context,
  policy: Policy,
  keys: ReadonlySet<string>,
  loader: ManyLoader<unknown>,
  signal: AbortSignal | undefined,
): Promise<Map<Key, unknown>> {
  const began = now();
  const results = new Map<Key, unknown>();
  const unserved: Unserved[] = [];
  const owned: Load[] = [];
  context.server.adapter.pipeline();
  const reads = [...keys].map(async (key) => {
    results.set(key, null); // Keeps the order of the keys.
    const own = ownLoad(context, key);
    if (own) {
      owned.push(own);
      return;
    }
    try {
      const value = useFresh(context, policy, key, await fresh(context, policy, key));
      if (value === undefined) unserved.push([key, undefined]);
      else results.set(key, value);
    } catch (error) {
      unserved.push([key, context.server.freshError(error)]);
    }
  });
  await abortable(Promise.all(reads), signal);
  const job = { context, policy, query: queryMany(loader, keys) };
  if (owned.length > 0) {
    for (const [key, value] of await runInnerLoader(job, owned, signal))
      results.set(`${key}`, value);
  }
  if (unserved.length === 0) return results;
  for (const [key, value] of await fetchUnserved(job, unserved, began, signal)) {
    results.set(key, value);
  }
  return results;
}

function fresh({ server }: Context, policy: Policy, key: Key): Promise<unknown> {
  const name = server.name(key);
  const outage = policy.whenRedisFails === "load" && server.outages.check(name);
  return outage
    ? Promise.reject(outage)
    : server.fresh(name, policy.early, readsText(policy.codec));
}

/** Gives undefined unless there is a value to return. */
function useFresh(context: Context, policy: Policy, key: Key, reply: unknown): unknown {
  const { codec } = policy;
  const stored = context.server.freshReply(reply);
  if (stored === null) return undefined;
  let value;
  try {
    value = (typeof stored === "string" ? decodeText(codec, stored) : codec.decode(stored)) ?? null;
  } catch {
    return undefined; // The locking read gets the bytes, and has bad ones replaced once for all.
  }
  context.reporter.emit({ type: "hit", key, status: "fresh" });
  return value;
}

function fetchUnserved(
  job: Job,
  unserved: Unserved[],
  began: number,
  callersSignal: AbortSignal | undefined,
): Promise<Map<Key, unknown>> {
  return job.context.lifetime.run(callersSignal, (signal) => {
    const fetch = new Fetch(job, began, signal);
    for (const [key, failure] of unserved) fetch.add(key, failure);
    return fetch.run();
  });
}
