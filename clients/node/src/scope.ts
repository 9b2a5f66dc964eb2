// What a call is nested in: the application's transaction, and other keys' loaders.

import { AsyncLocalStorage } from "node:async_hooks";
import type { Context } from "./context.js";
import { OwnKeyError } from "./errors.js";
import { idOf, isFunction, refuse, show, type Key } from "./key.js";
import type { Slots } from "./slots.js";
import { Transaction, type Savepoint } from "./transaction.js";

/** A loader that is running. */
export interface Frame {
  readonly context: Context;
  readonly keys: readonly Key[];
  /** A direct load's slot, for the fetches that its loader makes. */
  readonly slot: Slots | undefined;
  /** Set when it is given a result that is not stored as fresh, so its own must not be either. */
  isTainted: boolean;
  hasEnded: boolean;
  /** The ids of `keys`, once a fetch has needed them. */
  ids?: ReadonlySet<string>;
}

export interface Scope {
  readonly savepoint: Savepoint | undefined;
  /** The innermost last. */
  readonly frames: readonly Frame[];
}

export interface TransactionOptions {
  /** Says that the body writes nothing, so that its loads can be shared and stored at once. */
  readOnly?: boolean | undefined;
}

export const OUTSIDE: Scope = { savepoint: undefined, frames: [] };

const storage = new AsyncLocalStorage<Scope>();
let running = 0;
let loadersOutsideTransactions = 0;

/**
 * Tells every cache about a database transaction. `body` must begin and commit it, and must have
 * rolled it back if it throws. Nested in another, it is a savepoint.
 *
 * Invalidate and put inside it, before the commit. No reader is then given the old row after the
 * commit, and nothing that is loaded inside it is cached unless it is committed and still current.
 */
export async function transaction<T>(
  body: () => T | PromiseLike<T>,
  { readOnly = false }: TransactionOptions = {},
): Promise<T> {
  if (!isFunction(body)) refuse("body", "a function that begins the transaction", body);
  if (typeof readOnly !== "boolean") refuse("readOnly", "true or false", readOnly);
  const { savepoint: parent, frames } = currentScope();
  const transaction = parent?.transaction ?? new Transaction();
  const savepoint = { transaction, parent, hasFailed: false, hasEnded: false };
  transaction.calls++;
  transaction.isReadOnly &&= readOnly;
  try {
    return await within({ savepoint, frames }, body);
  } catch (error) {
    savepoint.hasFailed = true;
    throw error;
  } finally {
    savepoint.hasEnded = true;
    // A nested call that was not awaited has yet to commit or roll back, so the last one out ends it.
    if (--transaction.calls === 0) await transaction.end();
  }
}

/** Runs `body` in a scope, and calls `onEnd` as soon as it has ended. */
export async function within<T>(scope: Scope, body: () => T | PromiseLike<T>, onEnd?: () => void) {
  running++;
  try {
    // Promise.resolve starts a lazy thenable, such as a query builder, inside the scope too.
    return await storage.run(scope, () => Promise.resolve(body()));
  } finally {
    // Before Node.js 24, a storage that is in use slows every promise in the process.
    if (--running === 0) storage.disable();
    onEnd?.();
  }
}

export function inLoader({ savepoint, frames }: Scope, frame: Frame, loader: () => unknown) {
  if (!savepoint) loadersOutsideTransactions++;
  return within({ savepoint, frames: [...frames, frame] }, loader, () => {
    if (!savepoint) loadersOutsideTransactions--;
    frame.hasEnded = true;
  });
}

/** Whether a loader is running that has no database connection of its own, and may wait for one. */
export function mayLackConnection(): boolean {
  return loadersOutsideTransactions > 0;
}

/** A task keeps its async context when it outlives its loader or transaction, but leaves those. */
export function currentScope(): Scope {
  const scope = running > 0 && storage.getStore();
  if (!scope) return OUTSIDE;
  return {
    savepoint: isRunning(scope.savepoint) ? scope.savepoint : undefined,
    frames: scope.frames.filter((frame) => !frame.hasEnded),
  };
}

function isRunning(savepoint: Savepoint | undefined): boolean {
  return savepoint !== undefined && (!savepoint.hasEnded || isRunning(savepoint.parent));
}

/** Makes a fetch. A loader may catch its error, and what it then returns must not be stored. */
export function taintOnError<T>(fetch: (scope: Scope) => Promise<T>): Promise<T> {
  const scope = currentScope();
  const outer = scope.frames.at(-1);
  const fail = (error: unknown): Promise<never> => {
    if (outer) outer.isTainted = true;
    return Promise.reject(error);
  };
  try {
    // Outside a loader, a hit is spared another promise.
    return outer ? fetch(scope).catch(fail) : fetch(scope);
  } catch (error) {
    return fail(error);
  }
}

/** Throws if the caller is inside the key's own loader, which would wait for itself. */
export function refuseOwnKey({ frames }: Scope, { server }: Context, key: Key): void {
  for (const frame of frames) {
    if (frame.context.server !== server) continue;
    if ((frame.ids ??= new Set(frame.keys.map(idOf))).has(idOf(key))) {
      throw new OwnKeyError(`a loader cannot fetch or increment its own key, ${show(key)}`);
    }
  }
}
