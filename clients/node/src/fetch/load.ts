import type { Key } from "../key.js";
import type { Row } from "../server/writes.js";
import { withResolvers } from "../signals.js";
import type { Lock, Unlock } from "./lock.js";

/** How a load ended, for the callers that shared it. */
export type Outcome =
  | { kind: "row"; bytes: Buffer | null }
  /** A stale value may stand in. */
  | { kind: "failed"; error: unknown }
  /** The loader gave what cannot be stored. Nothing may hide that. */
  | { kind: "mistake"; error: unknown }
  /** The result is for the loader's own caller, and the others load by themselves. */
  | { kind: "uncached"; result: () => unknown }
  /** Its caller went away, so another must load. */
  | { kind: "abandoned" };

interface Inner {
  tags: readonly string[];
  version: string | undefined;
  isUncached: boolean;
}

export const ABANDONED: Outcome = { kind: "abandoned" };

/** The right to load one key. It ends once, and its outcome is known when its token is back. */
export class Load {
  readonly key: Key;
  readonly floor: bigint | null;
  /** What the fetches of this key that its loader made have asked of the result. */
  readonly inner: Inner = { tags: [], version: undefined, isUncached: false };
  readonly #lock: Lock | undefined;
  readonly #outcome = withResolvers<Outcome>();
  #hasEnded = false;

  /** A load without a lock is a direct one, made while Redis fails. */
  constructor(key: Key, floor: bigint | null, lock: Lock | undefined) {
    this.key = key;
    this.floor = floor;
    this.#lock = lock;
  }

  get isDirect(): boolean {
    return !this.#lock;
  }

  get outcome(): Promise<Outcome> {
    return this.#outcome.promise;
  }

  fill({ command, bytes }: Row): Promise<Outcome> {
    return this.#end({ kind: "row", bytes }, (lock) => lock.fill(command));
  }

  unlock(why: Unlock, outcome: Outcome): Promise<Outcome> {
    return this.#end(outcome, (lock) => lock.unlock(why));
  }

  #end(outcome: Outcome, giveBack: (lock: Lock) => Promise<void>): Promise<Outcome> {
    if (!this.#hasEnded) {
      this.#hasEnded = true;
      const settle = (): void => this.#outcome.resolve(outcome);
      if (this.#lock) giveBack(this.#lock).then(settle, settle);
      else settle();
    }
    return this.outcome;
  }
}
