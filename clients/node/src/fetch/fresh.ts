// The read that takes no lock, with which a fetch usually begins.

import { decode, readsText, REPLACEMENT, type Stored } from "../codec.js";
import type { Context } from "../context.js";
import type { Key } from "../key.js";
import type { Policy } from "../options.js";

export class Failure {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }
}

/** The reason to load without asking Redis, if the policy allows that and there is one. */
export function knownOutage({ server }: Context, policy: Policy, name: Key): Error | undefined {
  return policy.whenRedisFails === "load" ? server.outages.check(name) : undefined;
}

export function fresh(context: Context, policy: Policy, name: Key): Promise<unknown> {
  const outage = knownOutage(context, policy, name);
  if (outage) return Promise.reject(outage);
  return context.server.fresh(name, policy.early, readsText(policy.codec));
}

/** Gives a reply or a `Failure` for each key. One command costs far less, if it will do. */
export async function freshEach(context: Context, policy: Policy, keys: Key[]): Promise<unknown[]> {
  const { server } = context;
  const fail = (name: Key) => async (error: unknown) =>
    new Failure(await server.explain(name, error));
  const names = keys.map((key) => server.name(key));
  const [first] = names;
  if (first === undefined) return [];
  if (!policy.early && !knownOutage(context, policy, first)) {
    const replies = await server.freshMany(names, readsText(policy.codec)).catch(fail(first));
    if (replies) return replies instanceof Failure ? keys.map(() => replies) : replies;
  }
  server.adapter.pipeline();
  return Promise.all(names.map((name) => fresh(context, policy, name).catch(fail(name))));
}

/** Gives undefined unless there is a value to return. */
export function useFresh(context: Context, policy: Policy, key: Key, reply: unknown): unknown {
  const stored = reply as Stored | null;
  // The locking read gets the bytes, and has bad ones replaced once for all its callers.
  if (stored === null || (typeof stored === "string" && stored.includes(REPLACEMENT))) return;
  let value;
  try {
    value = decode(policy.codec, stored);
  } catch {
    return undefined;
  }
  context.reporter.emit({ type: "hit", key, status: "fresh" });
  return value;
}
