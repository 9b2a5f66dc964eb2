import { decodeShared } from "../codec.js";
import type { Key } from "../key.js";
import { Uncached } from "../loader.js";
import { override, type Policy } from "../options.js";
import { prepareRow } from "../server/writes.js";
import { abortable } from "../signals.js";
import type { Context } from "./context.js";
import { ABANDONED, type Load, type Outcome } from "./load.js";
import type { Unlock } from "./lock.js";
import { asLoader } from "./nesting.js";

/** The application's loader, for one key or many. */
export interface Query {
  /** Whether it takes many keys, so that their locks are one batch. */
  readonly isBatch: boolean;
  run(loads: Load[], signal: AbortSignal): unknown;
  /** Gives a result for each load. It throws if what `run` returned has the wrong shape. */
  split(result: unknown, loads: Load[]): unknown[];
}

export interface Job {
  readonly context: Context;
  readonly policy: Policy;
  readonly query: Query;
}

/**
 * Runs the loader once, and ends each load as its result demands. It rejects only if `signal`
 * aborts. `onEnd` is called when the loader really ends, which may be later than that.
 */
export async function runLoader(
  job: Job,
  loads: Load[],
  signal: AbortSignal,
  onEnd?: () => void,
): Promise<void> {
  const { lifetime, reporter, server } = job.context;
  const started = performance.now();
  const running = asLoader(job.context, loads, () => job.query.run(loads, signal)).finally(onEnd);
  const [settled] = await Promise.allSettled([abortable(running, signal)]);
  const durationMs = performance.now() - started;
  const failed = settled.status === "rejected";
  reporter.emit({ type: "load", keys: loads.map((load) => load.key), durationMs, failed });

  if (loads.length > 1) server.adapter.pipeline();
  let endings;
  try {
    endings = failed
      ? endFailed(job, loads, settled.reason, signal)
      : endLoaded(job, loads, settled.value);
  } catch (error) {
    // The database did its work, so neither the gate nor a backoff is told of a failure.
    endings = unlockAll(loads, "unused", { kind: "mistake", error });
  }
  await abortable(lifetime.track(Promise.all(endings)), signal);
}

/**
 * Runs a loader for keys whose own loader has fetched them. It stores nothing: the outer loader's
 * result is stored, with what this one says of tags, version and caching.
 */
export async function runInnerLoader(
  { context, policy, query }: Job,
  loads: Load[],
  callersSignal: AbortSignal | undefined,
): Promise<[Key, unknown][]> {
  const { lifetime, server } = context;
  const result = await lifetime.run(callersSignal, (signal) =>
    abortable(
      asLoader(context, loads, () => query.run(loads, signal)),
      signal,
    ),
  );
  const results = query.split(result, loads);
  return loads.map(({ key, inner }, index) => {
    const given = results[index];
    if (given instanceof Uncached) {
      inner.isUncached = true;
      return [key, given.value ?? null];
    }
    const row = prepareRow(server, server.name(key), given, policy);
    inner.tags = [...inner.tags, ...row.policy.tags];
    inner.version ??= row.policy.version;
    return [key, decodeShared(policy.codec, row.bytes)];
  });
}

function endFailed(job: Job, loads: Load[], error: unknown, signal: AbortSignal): Ending[] {
  if (signal.aborted) {
    const timedOut = (signal.reason as Error | null)?.name === "TimeoutError";
    return unlockAll(loads, timedOut ? "timedOut" : "unused", ABANDONED);
  }
  if (!job.policy.passError(error)) return unlockAll(loads, "failed", { kind: "failed", error });
  const result = (): never => {
    throw error;
  };
  return unlockAll(loads, "pass", { kind: "uncached", result });
}

function endLoaded(job: Job, loads: Load[], result: unknown): Ending[] {
  const { context, policy, query } = job;
  const { server } = context;
  const results = query.split(result, loads);
  // Every row is checked before any is stored.
  const endings = loads.map((load, index): (() => Ending) => {
    const given = results[index];
    if (given instanceof Uncached) {
      return () => load.unlock("pass", { kind: "uncached", result: () => given.value ?? null });
    }
    const row = prepareRow(server, server.name(load.key), given, withInner(job, load));
    if (load.inner.isUncached) {
      const result = (): unknown => decodeShared(policy.codec, row.bytes);
      return () => load.unlock("pass", { kind: "uncached", result });
    }
    decodeShared(policy.codec, row.bytes); // What the codec cannot read back would never be a hit.
    return () => load.fill(row);
  });
  return endings.map((end) => end());
}

function withInner({ context, policy }: Job, { inner }: Load): Policy {
  const options = { tags: inner.tags, version: policy.version ?? inner.version };
  return override(policy, options, context.server.adapter.prefix);
}

type Ending = Promise<Outcome>;

function unlockAll(loads: Load[], why: Unlock, outcome: Outcome): Ending[] {
  return loads.map((load) => load.unlock(why, outcome));
}
