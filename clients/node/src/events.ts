import { show, type Key } from "./key.js";

/** What `onEvent` is told. Times are milliseconds. */
export type CacheEvent =
  /** Redis had something to serve: a value, perhaps a stale one, or "no such row". */
  | { type: "hit"; key: Key; status: "fresh" | "stale" | "absent" }
  /** Redis had nothing to serve when the call began. */
  | { type: "miss"; key: Key }
  /** A loader ended. */
  | { type: "load"; keys: Key[]; durationMs: number; failed: boolean }
  /** A caller stopped waiting for another's load. */
  | { type: "wait"; key: Key; durationMs: number }
  | { type: "shed"; key: Key }
  /** The outbox gave up an invalidation of this key or tag, so an old row may stay cached. */
  | { type: "dropped"; key: Key }
  /** A loader, a codec or Redis failed, whether or not the caller gets the error. */
  | { type: "error"; key: Key; error: unknown };

/** Takes the errors that no caller gets. `console`, pino and winston all fit. */
export interface Logger {
  warn(error: Error): void;
}

/** Tells the application what happens, and lets no fault in its callback disturb a call. */
export class Reporter {
  readonly #logger: Logger;
  readonly #onEvent: ((event: CacheEvent) => unknown) | undefined;

  constructor(logger: Logger, onEvent?: (event: CacheEvent) => unknown) {
    this.#logger = logger;
    this.#onEvent = onEvent;
  }

  emit(event: CacheEvent): void {
    if (!this.#onEvent) return;
    try {
      const result = this.#onEvent(event);
      if (result instanceof Promise) result.catch((e) => this.log("onEvent threw", event.type, e));
    } catch (error) {
      this.log("onEvent threw", event.type, error);
    }
  }

  log(message: string, key: Key, cause: unknown): void {
    const warning = new Error(`cacheguard: ${message} (${show(key)})`, { cause });
    try {
      this.#logger.warn(warning);
    } catch {
      process.emitWarning(warning); // A throw would fail a commit, or end the process from a timer.
    }
  }

  /** For an error that is handled here: logs it, and emits it. */
  warn(message: string, key: Key, error: unknown): void {
    this.log(message, key, error);
    this.emit({ type: "error", key, error });
  }
}
