// Read-through caching for node-redis, on one server or a cluster. Copy this file.

import { setTimeout as sleep } from "node:timers/promises";

type Standalone = { sendCommand(args: string[]): Promise<unknown> };
type Cluster = {
  masters: unknown;
  sendCommand(key: string, readonly: boolean, args: string[]): Promise<unknown>;
};
type Answer = [status: string, value: string | null, token: string | null, ms: number];

/** There is no value, and this caller may not load one. Degrade; do not query. */
export class ShedError extends Error {
  readonly retryAfter: number;

  constructor(retryAfter: number) {
    super(`load shed: retry in ${retryAfter} s`);
    this.retryAfter = retryAfter;
  }
}

/**
 * Times are seconds. With `stale`, a value is served that long past its ttl while one caller
 * refreshes it. `maxWait` bounds the wait for another caller's load.
 */
export class Cache {
  readonly #client: Standalone | Cluster;
  readonly #stale: number;
  readonly #maxWait: number;

  constructor(client: Standalone | Cluster, { stale = 0, maxWait = 10 } = {}) {
    this.#client = client;
    this.#stale = stale;
    this.#maxWait = maxWait;
  }

  /** Returns the key's value. `loader` gives null if there is no such row. */
  async fetch(
    key: string,
    ttl: number,
    loader: () => Promise<string | null>,
  ): Promise<string | null> {
    if (!(ttl > 0)) throw new RangeError("ttl must be positive");
    const [, value, token] = await this.#read(key);
    if (token === null) return value;
    let loaded;
    try {
      loaded = (await loader()) ?? null;
    } catch (error) {
      await this.#giveBack("CACHE.UNLOCK", key, token, "FAILED");
      if (value === null) throw error;
      console.warn("serving a stale value: its refresh failed", error);
      return value;
    }
    // After an error such as OOM, the lock and its place in a gate are still held.
    if (!(await this.#fill(key, loaded, ttl, token))) {
      await this.#giveBack("CACHE.UNLOCK", key, token);
    }
    return loaded;
  }

  #fill(key: string, value: string | null, ttl: number, token: string): Promise<boolean> {
    if (value === null) return this.#giveBack("CACHE.SETNULL", key, "TOKEN", token);
    const args = [value, `${ttl}s`, "TOKEN", token];
    return this.#stale
      ? this.#giveBack("CACHE.LOGICALSET", key, ...args, "STALE", `${this.#stale}s`)
      : this.#giveBack("CACHE.SETJITTER", key, ...args);
  }

  // All callers share one connection. WAIT would park it, and the awaited fill behind it, so a
  // busy key is asked for again.
  async #read(key: string): Promise<Answer> {
    const read = this.#stale ? "CACHE.LOGICALGET" : "CACHE.GETLOCK";
    const deadline = performance.now() + this.#maxWait * 1000;
    for (let pause = 5; ; pause = Math.min(2 * pause, 100)) {
      const answer = (await this.#call(read, key, "WITHTTL")) as Answer;
      const [status, , , ms] = answer;
      if (status !== "busy" && status !== "shed") return answer;
      if (status === "shed" || performance.now() >= deadline) throw new ShedError(ms / 1000);
      await sleep((pause * (1 + Math.random())) / 2);
    }
  }

  // The loader's outcome matters more to the caller than a fault in Redis.
  async #giveBack(command: string, key: string, ...args: string[]): Promise<boolean> {
    try {
      await this.#call(command, key, ...args);
      return true;
    } catch (error) {
      console.warn(`${command} failed`, error);
      return false;
    }
  }

  #call(command: string, key: string, ...args: string[]): Promise<unknown> {
    return "masters" in this.#client
      ? this.#client.sendCommand(key, false, [command, key, ...args])
      : this.#client.sendCommand([command, key, ...args]);
  }
}
