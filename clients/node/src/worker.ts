import type { Command } from "./clients/adapter.js";
import { ms, optionalTime, SHORT, type Duration } from "./duration.js";
import type { Context } from "./context.js";
import { isFunction, refuse, type Key } from "./key.js";
import { count, requireTtl, type Policy } from "./policy.js";
import { WaitPool } from "./server/wait-pool.js";
import { abortable } from "./signals.js";
import { backOff } from "./timers.js";

/** A stop waits for the claim in flight, so that no write is left claimed and unflushed. */
const WAIT_MS = 500;
/** But only this long: a client that has lost Redis may queue the claim for ever. */
const STOP_MS = 5000;
const LONGEST_PAUSE_MS = 2000;

export interface Write<T> {
  /** Without the client's `keyPrefix`. */
  readonly key: string;
  /** Null for a row that is to be deleted. */
  readonly value: T | null;
  /** The database must refuse a write whose sequence is lower than its row's. */
  readonly sequence: number;
}

/** Commits a batch to the database. If it throws, the batch comes again when its claim ends. */
export type Flush<T> = (writes: Write<T>[]) => unknown;

export interface WorkerOptions {
  /** The most writes in a batch. Default: 100. */
  batchSize?: number | undefined;
  /** How long a flush may take before its writes go to another worker. Default: 30 s. */
  claimFor?: Duration | undefined;
}

interface Job {
  readonly context: Context;
  readonly queue: Key;
  readonly policy: Policy;
}

type Claimed = [name: Buffer, value: Buffer | null, sequence: string | number];

/** Moves a queue's writes to the database. It outlives failures of both, and logs them. */
export class Worker {
  readonly #job: Job;
  readonly #flush: Flush<unknown>;
  readonly #claim: Command;
  readonly #ttl: number;
  readonly #waitPool: WaitPool;
  readonly #stopping = new AbortController();
  readonly #givingUp = new AbortController();
  readonly #stopped: Promise<void>;

  /** @internal */
  constructor(job: Job, flush: Flush<unknown>, options: WorkerOptions, onStop: () => void) {
    if (!isFunction(flush)) refuse("flush", "a function", flush);
    const batchSize = count("batchSize", options.batchSize ?? 100, 1);
    const claimFor = optionalTime("claimFor", options.claimFor, SHORT) ?? 30_000;
    this.#job = job;
    this.#flush = flush;
    this.#claim = ["CACHE.WBCLAIM", job.queue, `${batchSize}`, ms(claimFor)];
    this.#ttl = requireTtl(job.policy);
    this.#waitPool = new WaitPool(job.context.server.adapter, 1);
    this.#stopped = this.#run().finally(onStop);
  }

  /** Resolves once the batch in hand, if any, is flushed and acknowledged. */
  stop(): Promise<void> {
    this.#stopping.abort();
    const timer = setTimeout(() => this.#givingUp.abort(new Error("no reply")), STOP_MS);
    return this.#stopped.finally(() => clearTimeout(timer));
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopping;
    const { context, queue } = this.#job;
    for (let failures = 0; !signal.aborted;) {
      try {
        const claimed = await this.#claimNext();
        if (claimed.length > 0) await this.#flushAndAcknowledge(claimed);
        failures = 0;
      } catch (error) {
        context.reporter.warn("a write-behind worker could not finish a batch", queue, error);
        await backOff(4 + failures++, LONGEST_PAUSE_MS, signal);
      }
    }
    this.#waitPool.closeIdle();
  }

  async #claimNext(): Promise<Claimed[]> {
    const [stopping, { signal }] = [this.#stopping.signal, this.#givingUp];
    // The application's client follows redirects and failovers, so it goes first.
    const ready = (await abortable(
      this.#job.context.server.send(this.#claim),
      signal,
    )) as Claimed[];
    if (ready.length > 0 || stopping.aborted) return ready;
    const waited = await this.#waitPool.send(this.#claim, { ms: WAIT_MS, signal });
    const claimed = (waited?.reply ?? []) as Claimed[];
    if (claimed.length === 0 && !waited?.parked) await backOff(5, WAIT_MS, stopping);
    return claimed;
  }

  async #flushAndAcknowledge(claimed: Claimed[]): Promise<void> {
    const { context, queue, policy } = this.#job;
    const prefixLength = Buffer.byteLength(context.server.adapter.prefix);
    const writes: Write<unknown>[] = [];
    const ack: Command = ["CACHE.WBACK", queue, ms(this.#ttl)];
    for (const [name, bytes, sequence] of claimed) {
      const key = name.toString("utf8", prefixLength);
      try {
        const value = bytes === null ? null : policy.codec.decode(bytes);
        writes.push({ key, value, sequence: Number(sequence) });
        ack.push(name, `${sequence}`);
      } catch (error) {
        context.reporter.warn("leaving a write queued, as it cannot be decoded", key, error);
      }
    }
    if (writes.length === 0) return;
    await this.#flush(writes);
    await context.server.sendUntilConfirmed(ack, {});
  }
}
