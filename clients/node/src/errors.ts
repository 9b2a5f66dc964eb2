import { show, type Key } from "./key.js";

/** There is no value, and this caller may not load one. Degrade; do not query. */
export class ShedError extends Error {
  override readonly name = "ShedError";
  /** The seconds after which a retry can succeed. */
  readonly retryAfter: number;

  constructor(retryAfter: number) {
    super(`load shed: retry in ${retryAfter} s`);
    this.retryAfter = retryAfter;
  }
}

/** The server lacks the Cacheguard module, or has one that is too old. */
export class ModuleError extends Error {
  override readonly name = "ModuleError";
}

/** Redis did not confirm a write, which may or may not have taken effect. */
export class NotConfirmedError extends Error {
  override readonly name = "NotConfirmedError";
}

/** The cache was closed before the call ended. */
export class ClosedError extends Error {
  override readonly name = "ClosedError";

  constructor() {
    super("the cache is closed");
  }
}

/** A mistake that no stale value may hide. */
export class OwnKeyError extends TypeError {}

export function notConfirmed(command: string, key: Key, cause: unknown): NotConfirmedError {
  const message = `Redis did not confirm ${command} ${show(key)}: ${messageOf(cause)}`;
  return new NotConfirmedError(message, { cause });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message || error.name : String(error);
}

/** The word that begins an error reply, such as `OOM`. Undefined if Redis gave no reply. */
export function replyCode(error: unknown): string | undefined {
  return /^[A-Z]{3,}(?= )/.exec(messageOf(error))?.[0];
}

/** Whether a command was sent to a node that does not, or no longer, serve its key. */
export function isRedirect(error: unknown): boolean {
  return ["MOVED", "ASK", "TRYAGAIN"].includes(replyCode(error) ?? "");
}

const UNAVAILABLE = ["BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN"];
const REFUSED_FOR_NOW = ["MISCONF", "NOREPLICAS", "OOM", "READONLY", "TRYAGAIN", "UNBLOCKED"];

/** Whether a command failed because its node serves nothing, not even hits. */
export function isOutage(error: unknown): boolean {
  if (error instanceof ModuleError) return false;
  const code = replyCode(error);
  return code === undefined || UNAVAILABLE.includes(code);
}

/** Whether a command failed through Redis's state, and not through a mistake of its sender. */
export function isRedisFailure(error: unknown): boolean {
  return isOutage(error) || REFUSED_FOR_NOW.includes(replyCode(error) ?? "");
}

/** Whether to repeat a command. `OOM` says that a key was invalidated, but its repeat not kept. */
export function mayRetry(error: unknown): boolean {
  return isRedisFailure(error) && replyCode(error) !== "OOM";
}
