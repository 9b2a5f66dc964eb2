// The reads that take no lock, with which a fetch usually begins.

import type { Command } from "../clients/adapter.js";
import { decode, isGarbled, repliesFor, type Stored } from "../codec.js";
import { ms } from "../duration.js";
import { messageOf, replyCode } from "../errors.js";
import type { Key } from "../key.js";
import type { Request } from "./call.js";

const MOST_KEYS = 1000;
const MFRESH_FORBIDDEN = /^NOPERM .*'cache\.mfresh'/i;
/** How long to do without `CACHE.MFRESH` once it is refused. */
const RECHECK_MS = 10_000;

/** The reason to load without asking Redis, if the policy allows that and there is one. */
export function knownOutage({ context, policy }: Request, name: Key): Error | undefined {
  return policy.whenRedisFails === "load" ? context.server.outages.check(name) : undefined;
}

export function fresh(request: Request, name: Key): Promise<unknown> {
  const { early, codec } = request.policy;
  const outage = knownOutage(request, name);
  if (outage) return Promise.reject(outage);
  // ioredis lower-cases a name several times a command, which is free if it is so already.
  const command: Command = early ? ["cache.fresh", name, ms(early)] : ["cache.fresh", name];
  return request.context.server.adapter.send(command, repliesFor(codec));
}

/** Gives a reply or a `{ failure }` for each key. One command costs far less, if it will do. */
export async function freshEach(request: Request, keys: Key[]): Promise<unknown[]> {
  const { context, policy } = request;
  const { server } = context;
  const names = keys.map((key) => server.name(key));
  const mayAskOnce = !server.adapter.isCluster && performance.now() >= server.skipsManyUntil;
  if (mayAskOnce && !policy.early && !knownOutage(request, names[0] ?? "")) {
    const parts: Promise<unknown>[] = [];
    for (let start = 0; start < names.length; start += MOST_KEYS) {
      const command = ["cache.mfresh", ...names.slice(start, start + MOST_KEYS)] as Command;
      parts.push(server.adapter.send(command, repliesFor(policy.codec)));
    }
    try {
      return ([] as unknown[]).concat(...(await Promise.all(parts)));
    } catch (error) {
      // A plain client can be used with a cluster that has one shard.
      const isRefused = replyCode(error) === "CROSSSLOT" || MFRESH_FORBIDDEN.test(messageOf(error));
      if (!isRefused) return names.map(() => ({ failure: error }));
      server.skipsManyUntil = performance.now() + RECHECK_MS;
    }
  }
  server.adapter.pipeline();
  return Promise.all(names.map((name) => fresh(request, name).catch((failure) => ({ failure }))));
}

/** Gives the value in a reply, or undefined if there is none to return. */
export function useFresh(request: Request, key: Key, reply: unknown): unknown {
  // The locking read gets the bytes, and has bad ones replaced once for all its callers.
  if (reply === null || isGarbled(reply)) return undefined;
  request.context.copies?.keep(request.context.server.name(key), reply as Stored);
  return serve(request, key, reply as Stored);
}

/** Gives the value in the local cache, or undefined if there is none to return. */
export function useCopy(request: Request, key: Key, name: Key): unknown {
  // A copy can lag behind Redis, and what a loader built from it would be stored for a whole ttl.
  if (request.scope.frames.length > 0) return undefined;
  const stored = request.context.copies?.get(name, request.policy.early);
  return stored === undefined ? undefined : serve(request, key, stored);
}

function serve({ context, policy }: Request, key: Key, stored: Stored | null): unknown {
  try {
    const value = decode(policy.codec, stored);
    context.reporter.emit({ type: "hit", key, status: stored === null ? "absent" : "fresh" });
    return value;
  } catch {
    return undefined;
  }
}
