import type { Command } from "../clients/adapter.js";
import { isOutage } from "../errors.js";
import type { Key } from "../key.js";
import type { Context } from "./context.js";

/** The answer that grants a refresh does not tell the lock's time. Until a miss has, guess low. */
const UNKNOWN_LOCK_MS = 300;

/** Why a token goes back without a fill, in the words of `CACHE.UNLOCK`. */
export const UNLOCK = {
  unused: [],
  failed: ["FAILED"],
  /** The gate counts a failure, but the key has no backoff. */
  timedOut: ["FAILED", "0"],
  pass: ["PASS"],
} as const;

export type Unlock = keyof typeof UNLOCK;

/**
 * A key's lock, renewed until its token goes back. No method rejects: the load's outcome matters
 * more to the caller than a fault in Redis.
 */
export class Lock {
  readonly #context: Context;
  readonly #key: Key;
  readonly #name: Key;
  readonly #token: Buffer;
  readonly #renewals: NodeJS.Timeout;
  #isRenewing = false;

  constructor(context: Context, key: Key, token: Buffer, maxLoad: number) {
    this.#context = context;
    this.#key = key;
    this.#name = context.server.name(key);
    this.#token = token;
    const end = performance.now() + maxLoad;
    const every = (context.server.lockTime ?? UNKNOWN_LOCK_MS) / 3;
    this.#renewals = setInterval(() => {
      if (performance.now() >= end) clearInterval(this.#renewals);
      else if (!this.#isRenewing) void this.#renew();
    }, every).unref();
  }

  async fill(write: Command): Promise<void> {
    clearInterval(this.#renewals);
    try {
      await this.#context.server.send([...write, "TOKEN", this.#token]);
    } catch (error) {
      this.#warn(write[0], error);
      // The lock and its place in a gate are still held. The caller need not pay a second timeout.
      const unlocked = this.#context.lifetime.track(this.unlock("unused"));
      if (!isOutage(error)) await unlocked;
    }
  }

  async unlock(why: Unlock): Promise<void> {
    clearInterval(this.#renewals);
    await this.#send(["CACHE.UNLOCK", this.#name, this.#token, ...UNLOCK[why]]);
  }

  // A reply of 0 is no reason to stop: the lock is void, but the load is still in flight at its gate.
  async #renew(): Promise<void> {
    this.#isRenewing = true;
    await this.#send(["CACHE.RENEW", this.#name, this.#token]);
    this.#isRenewing = false;
  }

  async #send(command: Command): Promise<void> {
    await this.#context.server.send(command).catch((error) => this.#warn(command[0], error));
  }

  #warn(command: string, error: unknown): void {
    this.#context.reporter.warn(`${command} failed`, this.#key, error);
  }
}
