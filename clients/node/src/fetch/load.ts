import { ignore, type Command } from "../clients/adapter.js";
import type { Stored } from "../codec.js";
import type { Context } from "../context.js";
import { ms } from "../duration.js";
import { isOutage } from "../errors.js";
import type { Key } from "../key.js";
import { DEFAULTS, type Policy } from "../policy.js";
import type { Row } from "../server/writes.js";
import { onTick } from "../timers.js";
import { MAX_LAG_MS, Reader, type Answer } from "./reader.js";

/** How a load ended, for the callers that shared it. */
export type Outcome =
  /** `value` is the row decoded, for the loader's own caller. */
  | { kind: "row"; stored: Stored | null; value: unknown; isFresh: boolean }
  /** A stale value may stand in. */
  | { kind: "failed"; error: unknown }
  /** The loader gave what cannot be stored. Nothing may hide that. */
  | { kind: "mistake"; error: unknown }
  /** The value is for the loader's own caller, and the others load by themselves. */
  | { kind: "uncached"; value: unknown; isDeferred: boolean }
  /** The same for an error. */
  | { kind: "answer"; error: unknown }
  /** Its caller went away, so another must load. */
  | { kind: "abandoned" };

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

/** Who runs a load. `view` is when its transaction began, if it is in one. */
interface Owner {
  readonly context: Context;
  readonly policy: Policy;
  readonly view: number | undefined;
}

/** The age of the owner's view, if it loads at this time. */
export function ageAt({ view, policy }: Owner, time: number): number {
  return time - (view ?? time) + policy.lag;
}

/**
 * The right to load one key, with its lock unless the load is a direct one. It ends once, and its
 * outcome is known when its token is back. No method rejects: the outcome matters more to the
 * caller than a fault in Redis.
 */
export class Load {
  readonly key: Key;
  readonly name: Key;
  readonly floor: bigint | null;
  readonly lockMs: number;
  readonly outcome: Promise<Outcome>;
  readonly #context: Context;
  readonly #token: string | undefined;
  /** The view's age when the token arrived. */
  readonly #lag: number;
  readonly #hungAt: number;
  readonly #stopRenewing: (() => void) | undefined;
  readonly #onEnd: () => void;
  #resolve!: (outcome: Outcome) => void;
  #renewAt: number;
  #hasEnded = false;

  constructor(owner: Owner, { key, name }: Reader, grant: Answer, onEnd: () => void = ignore) {
    const now = performance.now();
    this.key = key;
    this.name = name;
    this.floor = grant.floor ?? null;
    this.lockMs = grant.ms;
    this.outcome = new Promise((resolve) => (this.#resolve = resolve));
    this.#context = owner.context;
    this.#token = grant.token;
    this.#lag = ageAt(owner, now);
    this.#hungAt = now + owner.policy.maxLoad;
    this.#onEnd = onEnd;
    this.#renewAt = now + owner.context.server.lockMs / 3;
    if (!grant.token) return;
    this.#stopRenewing = onTick(() => void this.#renewIfDue());
    void owner.context.lifetime.track(this.outcome);
  }

  /** Takes a key's lock, unless it has something to serve or is locked. It may reject. */
  static async try(owner: Owner, key: Key, batch?: string): Promise<Load | undefined> {
    const reader = new Reader(owner.context, key, DEFAULTS);
    const answer = await reader.read({ sent: performance.now(), batch, lag: 0 });
    return answer.token ? new Load(owner, reader, answer) : undefined;
  }

  /** Whether it has outlasted `maxLoad`. */
  get isHung(): boolean {
    return performance.now() >= this.#hungAt;
  }

  async fill({ command, stored, version }: Row, value: unknown): Promise<void> {
    const outcome = { kind: "row" as const, stored, value, isFresh: false };
    if (!this.#token || this.#lag > MAX_LAG_MS) return this.unlock(UNLOCK.pass, outcome);
    if (!this.#end()) return;
    const { server, lifetime, reporter } = this.#context;
    const fill: Command = [...command, "TOKEN", this.#token];
    if (version !== undefined) fill.push("VERSION", version);
    if (this.#lag > 0) fill.push("LAG", ms(this.#lag));
    if (lifetime.isCrowded) server.adapter.pipeline();
    try {
      outcome.isFresh = Number(await server.adapter.send(fill, "text")) !== 0;
    } catch (error) {
      reporter.warn(`${fill[0]} failed`, this.key, await server.explain(this.name, error));
      // The lock and its place in a gate are still held. The caller need not pay a second timeout.
      const unlocked = lifetime.track(this.#send("CACHE.UNLOCK"));
      if (!isOutage(error)) await unlocked;
    }
    this.#settle(outcome);
  }

  async unlock(why: readonly string[], outcome: Outcome = { kind: "abandoned" }): Promise<void> {
    if (!this.#end()) return;
    if (this.#token) await this.#send("CACHE.UNLOCK", ...why);
    this.#settle(outcome);
  }

  /** Returns false if it has ended already. */
  #end(): boolean {
    this.#stopRenewing?.();
    return !this.#hasEnded && (this.#hasEnded = true);
  }

  #settle(outcome: Outcome): void {
    this.#resolve(outcome);
    this.#onEnd();
  }

  // A reply of 0 is no reason to stop: the lock is void, but the load is still in flight at its gate.
  async #renewIfDue(): Promise<void> {
    const now = performance.now();
    if (now >= this.#hungAt) return this.#stopRenewing?.();
    if (now < this.#renewAt) return;
    this.#renewAt = Infinity;
    await this.#send("CACHE.RENEW");
    this.#renewAt = now + this.#context.server.lockMs / 3;
  }

  async #send(name: string, ...words: string[]): Promise<void> {
    const { server, reporter } = this.#context;
    const sent = server.send([name, this.name, this.#token as string, ...words]);
    await sent.catch((error) => reporter.warn(`${name} failed`, this.key, error));
  }
}
