const WEIGHT = 1 / 64;
const OFTEN = 0.1;
const SLOW_MS = 100;

/**
 * How often `CACHE.FRESH` is in vain for a cache. If that is often, a fetch begins with the locking
 * read, until one fails or is slow: the server may then be refusing or holding writes.
 */
export class MissRate {
  #rate = 0;
  #reading = 0;
  /** Since when a locking read has been in flight with no reply to any. */
  #silentSince = 0;

  isHigh(now: number): boolean {
    if (this.#reading > 0 && now - this.#silentSince > SLOW_MS) this.#rate = 0;
    return this.#rate > OFTEN;
  }

  count(missed: boolean): void {
    this.#rate += (Number(missed) - this.#rate) * WEIGHT;
  }

  readBegan(now: number): void {
    if (this.#reading++ === 0) this.#silentSince = now;
  }

  readEnded(began: number, failed: boolean): void {
    this.#reading--;
    this.#silentSince = performance.now();
    if (failed || this.#silentSince - began > SLOW_MS) this.#rate = 0;
  }
}
