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

class Failure {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }
}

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
    (error) => context.server.explain(context.server.name(key), error).then(miss),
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
  const asked: string[] = [];
  for (const key of keys) {
    results.set(key, null); // Keeps the order of the keys.
    const own = ownLoad(context, key);
    if (own) owned.push(own);
    else asked.push(key);
  }
  const replies = await abortable(freshEach(context, policy, asked), signal);
  asked.forEach((key, index) => {
    const reply = replies[index];
    const failed = reply instanceof Failure;
    const value = failed ? undefined : useFresh(context, policy, key, reply);
    if (value !== undefined) results.set(key, value);
    else unserved.push([key, failed ? reply.error : undefined]);
  });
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

/** Gives a reply or a `Failure` for each key. One command costs far less, if it will do. */
async function freshEach(context: Context, policy: Policy, keys: string[]): Promise<unknown[]> {
  const { server } = context;
  const fail = (name: Key) => async (error: unknown) =>
    new Failure(await server.explain(name, error));
  const names = keys.map((key) => server.name(key));
  const [first] = names;
  if (first === undefined) return [];
  if (!policy.early && !(policy.whenRedisFails === "load" && server.outages.check(first))) {
    const replies = await server.freshMany(names, readsText(policy.codec)).catch(fail(first));
    if (replies) return replies instanceof Failure ? keys.map(() => replies) : replies;
  }
  server.adapter.pipeline();
  return Promise.all(keys.map((key) => fresh(context, policy, key).catch(fail(server.name(key)))));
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
  const stored = reply as Buffer | string | null;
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
