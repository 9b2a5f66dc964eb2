// A hit is one command and a decode. Nothing else is set up until a key has missed.

import type { Key } from "../key.js";
import type { Loader, ManyLoader } from "../loader.js";
import { refuseOwnKey } from "../scope.js";
import { abortable } from "../signals.js";
import type { Request } from "./call.js";
import { fresh, freshEach, knownOutage, useCopy, useFresh } from "./fresh.js";
import { fetchMissing } from "./rounds.js";
import { SKIPPED, type Missing } from "./want.js";

export function fetchOne(request: Request, key: Key, loader: Loader<unknown>): Promise<unknown> {
  const { server, missRate } = request.context;
  const name = server.name(key);
  const began = performance.now();
  const miss = (failure?: unknown): Promise<unknown> =>
    fetchMissing(request, { loader }, [{ key, failure, began }]);

  if (mustBypass(request, key, name)) return miss();
  const copy = useCopy(request, key, name);
  if (copy !== undefined) return Promise.resolve(copy);
  const locks = !request.scope.savepoint?.transaction.hasWritten;
  if (locks && missRate.isHigh(began) && !knownOutage(request, name)) return miss(SKIPPED);
  return abortable(fresh(request, name), request.signal).then((reply) => {
    const value = useFresh(request, key, reply);
    if (value === undefined) return miss();
    missRate.count(false);
    return value;
  }, miss);
}

export async function fetchMany(
  request: Request,
  keys: ReadonlySet<string>,
  loader: ManyLoader<unknown>,
): Promise<Map<Key, unknown>> {
  const { server } = request.context;
  const began = performance.now();
  const results = new Map<Key, unknown>();
  const asked: Key[] = [];
  const missing: Missing[] = [];
  for (const key of keys) {
    const name = server.name(key);
    const bypasses = mustBypass(request, key, name);
    const copy = bypasses ? undefined : useCopy(request, key, name);
    results.set(key, copy); // Also keeps the order of the keys.
    if (bypasses) missing.push({ key, began });
    else if (copy === undefined) asked.push(key);
  }
  const replies = await abortable(freshEach(request, asked), request.signal);
  asked.forEach((key, index) => {
    const reply = replies[index];
    const { failure } = (reply ?? {}) as Partial<Missing>;
    const value = failure ? undefined : useFresh(request, key, reply);
    if (value === undefined) missing.push({ key, failure, began });
    else results.set(key, value);
  });
  if (missing.length === 0) return results;
  const values = (await fetchMissing(request, { loader, batch: keys }, missing)) as unknown[];
  missing.forEach(({ key }, index) => results.set(key, values[index]));
  return results;
}

/** Whether the cache may hold a row that this caller knows to be old. It throws on an own key. */
function mustBypass({ context, scope }: Request, key: Key, name: Key): boolean {
  refuseOwnKey(scope, context, key);
  return scope.savepoint?.transaction.hasChanged(name) || context.server.outbox.withholds(name);
}
