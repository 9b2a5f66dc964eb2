import type { Stored } from "../codec.js";
import type { Key } from "../key.js";
import type { Row } from "../server/writes.js";
import type { Lock } from "./lock.js";

/** How a load ended, for the callers that shared it. */
export type Outcome =
  /** `value` is the row decoded, for the loader's own caller. */
  | { kind: "row"; stored: Stored | null; value: unknown; isFresh: boolean }
  /** A stale value may stand in. */
  | { kind: "failed"; error: unknown }
  /** The loader gave what cannot be stored. Nothing may hide that. */
  | { kind: "mistake"; error: unknown }
  /** The value is for the loader's own caller, and the others load by themselves. */
  | { kind: "uncached"; value: unknown; isDeferred?: boolean }
  /** The same for an error. */
  | { kind: "answer"; error: unknown }
  /** Its caller went away, so another must load. */
  | { kind: "abandoned" };

export const ABANDONED: Outcome = { kind: "abandoned" };

/** The right to load one key. It ends once, and its outcome is known when its token is back. */
export class Load {
  readonly key: Key;
  readonly floor: bigint | null;
  readonly outcome: Promise<Outcome>;
  /** Called when the outcome is known. */
  onEnd: (() => void) | undefined;
  readonly #lock: Lock | undefined;
  readonly #lag: number;
  readonly #limit: number;
  #resolve!: (outcome: Outcome) => void;
  #hasEnded = false;

  /** A load without a lock is a direct one. Past the time `limit`, it counts as hung. */
  constructor(key: Key, floor: bigint | null, lock: Lock | undefined, lag: number, limit: number) {
    this.key = key;
    this.floor = floor;
    this.outcome = new Promise((resolve) => (this.#resolve = resolve));
    this.#lock = lock;
    this.#lag = lag;
    this.#limit = limit;
  }

  get isHung(): boolean {
    return performance.now() >= this.#limit;
  }

  fill({ command, stored }: Row, value: unknown): Promise<Outcome> {
    const giveBack = (lock: Lock): Promise<boolean> => lock.fill(command, this.#lag);
    return this.#end(giveBack, (isFresh) => ({ kind: "row", stored, value, isFresh }));
  }

  unlock(why: readonly string[], outcome: Outcome): Promise<Outcome> {
    const giveBack = (lock: Lock): Promise<boolean> => lock.unlock(why);
    return this.#end(giveBack, () => outcome);
  }

  #end(
    giveBack: (lock: Lock) => Promise<boolean>,
    outcome: (isFresh: boolean) => Outcome,
  ): Promise<Outcome> {
    if (this.#hasEnded) return this.outcome;
    this.#hasEnded = true;
    const settle = (isFresh: boolean): void => {
      this.#resolve(outcome(isFresh));
      this.onEnd?.();
    };
    if (this.#lock) giveBack(this.#lock).then(settle, () => settle(false));
    else settle(false);
    return this.outcome;
  }
}
