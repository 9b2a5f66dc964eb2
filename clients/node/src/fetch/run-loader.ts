import { isFrameworkAnswer } from "../answers.js";
import { decode } from "../codec.js";
import { ms } from "../duration.js";
import { OwnKeyError } from "../errors.js";
import { Uncached } from "../loader.js";
import { inLoader, type Frame } from "../scope.js";
import { prepareRow, type Row } from "../server/writes.js";
import { Slots } from "../slots.js";
import type { Call } from "./call.js";
import { Load, UNLOCK, type Outcome } from "./load.js";
import { runQuery, splitResult } from "./queries.js";
import { checkGuard } from "./source.js";

/**
 * Runs the loader once, and ends each load as its result demands. It rejects only if the call is
 * aborted. The tokens then go back at once, but the slot only when the loader really ends.
 */
export async function runLoader(call: Call, loads: Load[], slots?: Slots): Promise<void> {
  const { context, query, scope, task } = call;
  const keys = loads.map((load) => load.key);
  const slot = slots && slots !== context.backgroundSlots ? new Slots(1) : undefined;
  const frame: Frame = { context, keys, slot, isTainted: false, hasEnded: false };
  const started = performance.now();
  let result: unknown;
  let failed = false;
  try {
    task.throwIfAborted();
    task.onAbort((reason) => {
      const isTimeout = (reason as Error | null)?.name === "TimeoutError";
      unlockAll(loads, isTimeout ? UNLOCK.timedOut : UNLOCK.unused);
    });
    result = await inLoader(scope, frame, () => runQuery(query, loads, task));
  } catch (error) {
    [result, failed] = [error, true];
  }
  slots?.release();
  const durationMs = performance.now() - started;
  call.deadline += durationMs; // A caller's own load is no wait.
  context.reporter.emit({ type: "load", keys, durationMs, failed });
  task.throwIfAborted();

  if (loads.length > 1) context.server.adapter.pipeline();
  try {
    if (failed) endFailed(call, loads, result);
    else endLoaded(call, loads, result, frame);
  } catch (error) {
    // The database did its work, so neither the gate nor a backoff is told of a failure.
    unlockAll(loads, UNLOCK.unused, { kind: "mistake", error });
  }
}

function endFailed({ context, policy, scope }: Call, loads: Load[], error: unknown): void {
  if (error instanceof OwnKeyError) throw error;
  const isAnswer = isFrameworkAnswer(error) || policy.passError(error);
  // What it has met may be of its own transaction's making, so it says nothing of the row.
  if (scope.savepoint?.transaction.hasWritten) {
    for (const { key } of isAnswer ? [] : loads)
      context.reporter.emit({ type: "error", key, error });
    return unlockAll(loads, UNLOCK.pass, { kind: "answer", error });
  }
  if (isAnswer) return unlockAll(loads, UNLOCK.answered, { kind: "answer", error });
  const why = policy.backoff ? ["FAILED", ms(policy.backoff)] : UNLOCK.failed;
  unlockAll(loads, why, { kind: "failed", error });
}

function endLoaded(call: Call, loads: Load[], result: unknown, frame: Frame): void {
  const { context, policy, query } = call;
  const { savepoint } = call.scope;
  const results = splitResult(query, loads, result);
  // Every row is checked before any is stored.
  const endings = loads.map((load, index) => {
    const given = results[index];
    const pass = (value: unknown, isDeferred = false): Promise<void> =>
      load.unlock(UNLOCK.pass, { kind: "uncached", value, isDeferred });
    if (given instanceof Uncached) return () => pass(given.value ?? null);
    const row = prepareRow(context.server, load.name, given, policy);
    const value = decode(policy.codec, row.stored); // What cannot be read back would never be a hit.
    if (row.stored === null && policy.guard) checkGuard(context, policy.guard);
    if (frame.isTainted) return () => pass(value);
    if (!savepoint?.transaction.hasWritten) return () => load.fill(row, value);
    const fill = (batch: string): Promise<void> => fillLater(call, load, row, batch);
    return () => pass(value, savepoint.transaction.defer(savepoint, load.name, fill));
  });
  for (const end of endings) void end();
}

/** Fills after a commit, with a new token and a `LAG` back to the start of the view. */
async function fillLater(call: Call, { key, name }: Load, row: Row, batch: string): Promise<void> {
  const { server, reporter } = call.context;
  if (server.outbox.withholds(name) || server.outages.check(name)) return;
  await Load.try(call, key, batch).then(
    (load) => load?.fill(row, undefined),
    (error) => reporter.warn("could not fill after the commit", key, error),
  );
}

function unlockAll(loads: Load[], why: readonly string[], outcome?: Outcome): void {
  for (const load of loads) void load.unlock(why, outcome);
}
