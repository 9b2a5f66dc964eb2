import type { Adapter } from "../clients/adapter.js";
import { isOutage } from "../errors.js";
import type { Key } from "../key.js";

const PROBE_EVERY_MS = 250;
/** After this long without a probe, nothing is known of the node, and a caller may try it. */
const FORGET_AFTER_MS = 10_000;

interface Outage {
  failedAt: number;
  probing: boolean;
}

/** Remembers the nodes that do not answer, so that a probe pays their timeout and no caller. */
export class Outages {
  readonly #adapter: Adapter;
  readonly #nodes = new Map<string, Outage>();

  constructor(adapter: Adapter) {
    this.#adapter = adapter;
  }

  /** Notes a command's error. Returns false if it only confirms a known outage. */
  note(key: Key, error: unknown): boolean {
    if (!isOutage(error)) return true;
    const node = this.#adapter.nodeOf(key);
    if (this.#nodes.has(node)) return false;
    this.#nodes.set(node, { failedAt: performance.now(), probing: false });
    return true;
  }

  /** Gives the reason not to send a command for this key now, if there is one. */
  check(key: Key): Error | undefined {
    if (this.#adapter.isReconnecting()) return new Error("the client is reconnecting to Redis");
    if (this.#nodes.size === 0) return undefined;
    const node = this.#adapter.nodeOf(key);
    const outage = this.#nodes.get(node);
    if (!outage) return undefined;
    const age = outage.probing ? 0 : performance.now() - outage.failedAt;
    if (age > FORGET_AFTER_MS) {
      this.#nodes.delete(node);
      return undefined;
    }
    if (age > PROBE_EVERY_MS) void this.#probe(node, outage, key);
    return new Error("Redis has not answered since it last failed");
  }

  async #probe(node: string, outage: Outage, key: Key): Promise<void> {
    outage.probing = true;
    const stillDown = await this.#adapter.send(["CACHE.FRESH", key]).then(() => false, isOutage);
    outage.probing = false;
    outage.failedAt = performance.now();
    if (!stillDown) this.#nodes.delete(node);
  }
}
