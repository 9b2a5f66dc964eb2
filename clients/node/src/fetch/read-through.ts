import type { Context } from "../context.js";
import type { Key } from "../key.js";
import type { Loader, ManyLoader } from "../loader.js";
import type { Policy } from "../options.js";
import { refuseOwnKey, type Scope } from "../scope.js";
import { abortable } from "../signals.js";
import { Fetch, SKIPPED } from "./fetch.js";
import { Failure, fresh, freshEach, knownOutage, useFresh } from "./fresh.js";
import { queryMany, queryOne } from "./queries.js";

/** A hit is one command and a decode. Nothing else is set up until the key has missed. */
export function fetchOne(
  context: Context,
  policy: Policy,
  key: Key,
  loader: Loader<unknown>,
  callersSignal: AbortSignal | undefined,
  scope: Scope,
): Promise<unknown> {
  const { server, lifetime, missRate } = context;
  const name = server.name(key);
  const began = performance.now();
  const miss = (failure?: unknown): Promise<unknown> =>
    lifetime
      .run(callersSignal, (signal) => {
        const fetch = new Fetch({ context, policy, query: queryOne(loader), scope }, began, signal);
        fetch.add(key, failure);
        return fetch.run();
      })
      .then((results) => results.get(key));

  if (mustBypass(context, scope, key)) return miss();
  const locks = !scope.savepoint?.transaction.hasWritten;
  if (locks && missRate.isHigh(began) && !knownOutage(context, policy, name)) return miss(SKIPPED);
  return abortable(fresh(context, policy, name), callersSignal).then(
    (reply) => {
      const value = useFresh(context, policy, key, reply);
      if (value === undefined) return miss();
      missRate.count(false);
      return value;
    },
    (error) => server.explain(name, error).then(miss),
  );
}

export async function fetchMany(
  context: Context,
  policy: Policy,
  keys: ReadonlySet<string>,
  loader: ManyLoader<unknown>,
  callersSignal: AbortSignal | undefined,
  scope: Scope,
): Promise<Map<Key, unknown>> {
  const began = performance.now();
  const results = new Map<Key, unknown>();
  const unserved: [key: Key, failure?: unknown][] = [];
  const asked: string[] = [];
  for (const key of keys) {
    results.set(key, null); // Keeps the order of the keys.
    if (mustBypass(context, scope, key)) unserved.push([key]);
    else asked.push(key);
  }
  const replies = await abortable(freshEach(context, policy, asked), callersSignal);
  asked.forEach((key, index) => {
    const reply = replies[index];
    const failed = reply instanceof Failure;
    const value = failed ? undefined : useFresh(context, policy, key, reply);
    if (value !== undefined) results.set(key, value);
    else unserved.push([key, failed ? reply.error : undefined]);
  });
  if (unserved.length === 0) return results;
  const job = { context, policy, query: queryMany(loader, keys), scope };
  const loaded = await context.lifetime.run(callersSignal, (signal) => {
    const fetch = new Fetch(job, began, signal);
    for (const [key, failure] of unserved) fetch.add(key, failure);
    return fetch.run();
  });
  for (const [key, value] of loaded) results.set(key, value);
  return results;
}

/** Whether the cache may hold a row that this caller knows to be old. It throws on an own key. */
function mustBypass(context: Context, scope: Scope, key: Key): boolean {
  refuseOwnKey(scope, context, key);
  const name = context.server.name(key);
  return scope.savepoint?.transaction.hasChanged(name) || context.server.outbox.withholds(name);
}
