import { TIMED_OUT, withResolvers, type Resolvers } from "./signals.js";

/** A limit on how many loads run at a time. Those who wait for a slot get one oldest first. */
export class Slots {
  #free: number;
  readonly #waiting = new Set<Resolvers<void>>();

  constructor(limit: number) {
    this.#free = limit;
  }

  tryTake(): boolean {
    if (this.#free === 0) return false;
    this.#free--;
    return true;
  }

  /** Returns false if `wait` gives up before it is this caller's turn. */
  async take(wait: (turn: Promise<void>) => Promise<unknown>): Promise<boolean> {
    if (this.tryTake()) return true;
    const waiter: Resolvers<void> = withResolvers();
    this.#waiting.add(waiter);
    let taken = false;
    try {
      taken = (await wait(waiter.promise)) !== TIMED_OUT;
      return taken;
    } finally {
      const wasGiven = !this.#waiting.delete(waiter);
      if (wasGiven && !taken) this.release();
    }
  }

  release(): void {
    const [oldest] = this.#waiting;
    if (oldest) {
      this.#waiting.delete(oldest);
      oldest.resolve();
    } else {
      this.#free++;
    }
  }
}
