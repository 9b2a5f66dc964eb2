/** A limit on how many loads, or waits in the server, run at a time. */
export class Slots {
  #free: number;
  readonly #waiting: { rank: number; serve: () => void }[] = [];

  constructor(limit: number) {
    this.#free = limit;
  }

  tryTake(): boolean {
    if (this.#free === 0) return false;
    this.#free--;
    return true;
  }

  /**
   * Queues for a slot, behind those with no higher rank. Returns false if `wait`, which must not
   * reject, gives up before the turn that it is given has come.
   */
  async take(wait: (turn: Promise<void>) => Promise<unknown>, rank = 0): Promise<boolean> {
    if (this.tryTake()) return true;
    const waiter = { rank, serve() {} };
    this.#waiting.splice(this.#waiting.findLastIndex((each) => each.rank <= rank) + 1, 0, waiter);
    await wait(new Promise((resolve) => (waiter.serve = resolve)));
    const place = this.#waiting.indexOf(waiter);
    if (place >= 0) this.#waiting.splice(place, 1);
    return place < 0;
  }

  release(): void {
    const next = this.#waiting.shift();
    if (next) next.serve();
    else this.#free++;
  }
}
