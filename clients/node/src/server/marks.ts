import type { Command } from "../clients/adapter.js";
import { isRedisFailure } from "../errors.js";
import { merge, targetOf, type Change } from "./change.js";

const CONFIRM_EVERY_MS = 1000;

type Send = (command: Command) => Promise<unknown>;

interface Marked {
  readonly change: Change;
  readonly number: bigint;
}

/** The changes that one origin has taken, but that a failover could still lose. */
export class Marks {
  /** By target. */
  readonly marked = new Map<string, Marked>();
  readonly #origin: string;
  readonly #send: Send;
  readonly #onLost: (change: Change) => void;
  #newest: Marked | undefined;
  /** Under steady writes the newest mark is never safe yet, but this one comes to be. */
  #earlier: Marked | undefined;
  #isAsking = false;

  /** It asks about once a second, and calls `onEmpty` when it has nothing more to ask about. */
  constructor(origin: string, send: Send, onLost: (change: Change) => void, onEmpty: () => void) {
    this.#origin = origin;
    this.#send = send;
    this.#onLost = onLost;
    const timer = setInterval(() => {
      if (this.marked.size > 0) return void this.confirm();
      clearInterval(timer);
      onEmpty();
    }, CONFIRM_EVERY_MS).unref();
  }

  add(change: Change, number: bigint): void {
    const known = this.marked.get(targetOf(change));
    const highest = known && known.number > number ? known.number : number;
    const marked = { change: merge(known?.change, change), number: highest };
    this.marked.set(targetOf(change), marked);
    if (highest > (this.#newest?.number ?? -1)) this.#newest = marked;
  }

  /** Forgets the changes that are safe, and gives up those that are lost. It never rejects. */
  async confirm(): Promise<void> {
    const [newest, earlier] = [this.#newest, this.#earlier];
    if (!newest || this.marked.size === 0 || this.#isAsking) return;
    this.#isAsking = true;
    try {
      if (await this.#settle(newest)) this.#earlier = undefined;
      else if (!earlier || earlier === newest || (await this.#settle(earlier))) {
        this.#earlier = newest;
      }
    } catch (error) {
      if (isRedisFailure(error)) return;
      const { reporter, key } = newest.change;
      this.marked.clear();
      reporter.warn("CACHE.CONFIRM failed: a failover may lose changes", key, error);
    } finally {
      this.#isAsking = false;
    }
  }

  /** Asks about a mark, and acts on the reply. Returns false if it is pending. */
  async #settle({ change, number }: Marked): Promise<boolean> {
    const verdict = `${await this.#send(["CACHE.CONFIRM", change.name, `${this.#origin}:${number}`])}`;
    if (verdict === "pending") return false;
    for (const [target, marked] of this.marked) {
      if (verdict !== "safe") this.#onLost(marked.change);
      if (verdict !== "safe" || marked.number <= number) this.marked.delete(target);
    }
    return true;
  }
}
