import type { Command } from "../clients/adapter.js";
import type { Context } from "../context.js";
import { ms, SHORT } from "../duration.js";
import { isOutage } from "../errors.js";
import type { Key } from "../key.js";

/** The answer that grants a refresh does not tell the lock's time. Until a miss has, guess low. */
const UNKNOWN_LOCK_MS = 300;

/** Why a token goes back without a fill, in the words of `CACHE.UNLOCK`. */
export const UNLOCK = {
  unused: [],
  /** The gate counts a failure, and the waiters load side by side. */
  failed: ["FAILED", "0", "PASS"],
  /** The gate counts a failure, and one waiter takes over. */
  timedOut: ["FAILED", "0"],
  pass: ["PASS"],
  /** The row may be gone, so its stale value goes too. */
  answered: ["PASS", "DROP"],
} as const;

/** The oldest view that the server can judge. */
export const MAX_LAG_MS = SHORT.most;

/**
 * A key's lock, renewed until its token goes back. No method rejects: the load's outcome matters
 * more to the caller than a fault in Redis.
 */
export class Lock {
  readonly #context: Context;
  readonly #key: Key;
  readonly #name: Key;
  readonly #token: Key;
  readonly #renewals: NodeJS.Timeout;
  #isRenewing = false;

  /** It is renewed until the time `end`. */
  constructor(context: Context, key: Key, token: Key, end: number) {
    this.#context = context;
    this.#key = key;
    this.#name = context.server.name(key);
    this.#token = token;
    const every = (context.server.lockTime ?? UNKNOWN_LOCK_MS) / 3;
    this.#renewals = setInterval(() => {
      if (performance.now() >= end) clearInterval(this.#renewals);
      else if (!this.#isRenewing) void this.#renew();
    }, every).unref();
  }

  /** Takes a key's lock, unless it has something to serve or is locked. It may reject. */
  static async try(context: Context, key: Key, end: number, batch?: string) {
    const { server } = context;
    const command: Command = ["CACHE.GETLOCK", server.name(key), "WITHTTL"];
    if (batch) command.push("BATCH", batch);
    const [, , token, time] = (await server.send(command)) as unknown[];
    if (!token) return undefined;
    server.lockTime = Number(time) || server.lockTime;
    return new Lock(context, key, token as Key, end);
  }

  /** `lag` is the view's age when the token arrived. Returns whether the row is stored as fresh. */
  async fill(write: Command, lag: number): Promise<boolean> {
    if (lag > MAX_LAG_MS) return this.unlock(UNLOCK.pass);
    clearInterval(this.#renewals);
    const { server, lifetime } = this.#context;
    const command: Command = [...write, "TOKEN", this.#token];
    if (lag > 0) command.push("LAG", ms(lag));
    if (lifetime.isCrowded) server.adapter.pipeline();
    try {
      return Number(await server.adapter.sendForText(command)) !== 0;
    } catch (error) {
      this.#warn(write[0], await server.explain(this.#name, error));
      // The lock and its place in a gate are still held. The caller need not pay a second timeout.
      const unlocked = lifetime.track(this.unlock(UNLOCK.unused));
      return isOutage(error) ? false : unlocked;
    }
  }

  async unlock(why: readonly string[]): Promise<false> {
    clearInterval(this.#renewals);
    await this.#send(["CACHE.UNLOCK", this.#name, this.#token, ...why]);
    return false;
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
