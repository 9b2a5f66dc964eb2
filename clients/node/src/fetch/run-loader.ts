import { isFrameworkAnswer } from "../answers.js";
import { decode } from "../codec.js";
import type { Context } from "../context.js";
import { ms } from "../duration.js";
import { OwnKeyError } from "../errors.js";
import type { Key } from "../key.js";
import { Uncached } from "../loader.js";
import type { Policy } from "../options.js";
import { enter, leave, type Frame, type Scope } from "../scope.js";
import { prepareRow, type Row } from "../server/writes.js";
import { abortable } from "../signals.js";
import { Slots } from "../slots.js";
import { ABANDONED, type Load, type Outcome } from "./load.js";
import { Lock, UNLOCK } from "./lock.js";
import type { Query } from "./queries.js";
import { checkGuard } from "./source.js";

export interface Job {
  readonly context: Context;
  readonly policy: Policy;
  readonly query: Query;
  readonly scope: Scope;
}

type Ending = Promise<Outcome>;

let loadersOutsideTransactions = 0;

/** Whether a loader is running that has no database connection of its own, and may wait for one. */
export function mayLackConnection(): boolean {
  return loadersOutsideTransactions > 0;
}

/**
 * Runs the loader once, ends each load as its result demands, and gives their outcomes. It rejects
 * only if `signal` aborts. The slot is released when the loader really ends, which may be later.
 */
export async function runLoader(
  job: Job,
  loads: Load[],
  signal: AbortSignal,
  slots?: Slots,
): Promise<Outcome[]> {
  const { context } = job;
  const { lifetime, reporter, server } = context;
  const keys = loads.map((load) => load.key);
  const slot = slots && slots !== context.backgroundSlots ? new Slots(1) : undefined;
  const frame: Frame = { context, keys, slot, isTainted: false, hasEnded: false };
  let own: AbortController | undefined;
  const ownSignal = (): AbortSignal => (own ??= new AbortController()).signal;

  const started = performance.now();
  let result: unknown;
  let failed = false;
  try {
    result = await abortable(callLoader(job, loads, frame, ownSignal, slots), signal);
  } catch (error) {
    [result, failed] = [error, true];
    if (signal.aborted) (own ??= new AbortController()).abort(signal.reason);
  }
  reporter.emit({ type: "load", keys, durationMs: performance.now() - started, failed });

  if (loads.length > 1) server.adapter.pipeline();
  let endings;
  try {
    endings = failed ? endFailed(job, loads, result, signal) : endLoaded(job, loads, result, frame);
  } catch (error) {
    // The database did its work, so neither the gate nor a backoff is told of a failure.
    endings = unlockAll(loads, UNLOCK.unused, { kind: "mistake", error });
  }
  return await abortable(lifetime.track(Promise.all(endings)), signal);
}

async function callLoader(
  { query, scope: { savepoint, frames } }: Job,
  loads: Load[],
  frame: Frame,
  signal: () => AbortSignal,
  slots: Slots | undefined,
): Promise<unknown> {
  if (!savepoint) loadersOutsideTransactions++;
  try {
    // Promise.resolve starts a lazy thenable, such as a query builder, inside the scope too.
    const run = (): Promise<unknown> => Promise.resolve(query.run(loads, signal));
    return await enter({ savepoint, frames: [...frames, frame] }, run);
  } finally {
    if (!savepoint) loadersOutsideTransactions--;
    frame.hasEnded = true;
    leave();
    slots?.release();
  }
}

function endFailed(job: Job, loads: Load[], error: unknown, signal: AbortSignal): Ending[] {
  const { policy, scope } = job;
  if (signal.aborted) {
    const timedOut = (signal.reason as Error | null)?.name === "TimeoutError";
    return unlockAll(loads, timedOut ? UNLOCK.timedOut : UNLOCK.unused, ABANDONED);
  }
  if (error instanceof OwnKeyError) throw error;
  const isAnswer = isFrameworkAnswer(error) || policy.passError(error);
  // What it has met may be of its own transaction's making, so it says nothing of the row.
  if (scope.savepoint?.transaction.hasWritten) {
    for (const { key } of isAnswer ? [] : loads)
      job.context.reporter.emit({ type: "error", key, error });
    return unlockAll(loads, UNLOCK.pass, { kind: "answer", error });
  }
  if (isAnswer) return unlockAll(loads, UNLOCK.answered, { kind: "answer", error });
  const why = policy.backoff ? ["FAILED", ms(policy.backoff)] : UNLOCK.failed;
  return unlockAll(loads, why, { kind: "failed", error });
}

function endLoaded(job: Job, loads: Load[], result: unknown, frame: Frame): Ending[] {
  const { context, policy, query } = job;
  const { savepoint } = job.scope;
  const { server } = context;
  const results = query.split(result, loads);
  // Every row is checked before any is stored.
  const endings = loads.map((load, index): (() => Ending) => {
    const given = results[index];
    const pass = (value: unknown, isDeferred = false): Ending =>
      load.unlock(UNLOCK.pass, { kind: "uncached", value, isDeferred });
    if (given instanceof Uncached) return () => pass(given.value ?? null);
    const name = server.name(load.key);
    const row = prepareRow(server, name, given, policy);
    const value = decode(policy.codec, row.stored); // What cannot be read back would never be a hit.
    if (row.stored === null && policy.guard) checkGuard(context, policy.guard);
    if (frame.isTainted) return () => pass(value);
    if (!savepoint?.transaction.hasWritten) return () => load.fill(row, value);
    const { transaction } = savepoint;
    const fill = (batch: string) => fillLater(job, load.key, row, transaction.began, batch);
    return () => pass(value, transaction.defer(savepoint, name, fill));
  });
  return endings.map((end) => end());
}

/** Fills after a commit, with a new token and a `LAG` back to the start of the view. */
async function fillLater(job: Job, key: Key, row: Row, view: number, batch: string): Promise<void> {
  const { context, policy } = job;
  const { server, reporter } = context;
  const name = server.name(key);
  if (server.outbox.withholds(name) || server.outages.check(name)) return;
  try {
    const lock = await Lock.try(context, key, 0, batch);
    await lock?.fill(row.command, performance.now() - view + policy.lag);
  } catch (error) {
    reporter.warn("could not fill after the commit", key, error);
  }
}

function unlockAll(loads: Load[], why: readonly string[], outcome: Outcome): Ending[] {
  return loads.map((load) => load.unlock(why, outcome));
}
