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
  readonly flush: Flush<unknown>;
}

type Claimed = [name: Buffer, value: Buffer | null, sequence: string | number];

/** Moves a queue's writes to the database. It outlives failures of both, and logs them. */
export class Worker {
  readonly #stopping = new AbortController();
  readonly #givingUp = new AbortController();
  readonly #stopped: Promise<void>;

  /** @internal */
  constructor(job: Job, options: WorkerOptions) {
    if (!isFunction(job.flush)) refuse("flush", "a function", job.flush);
    requireTtl(job.policy);
    const batchSize = count("batchSize", options.batchSize ?? 100, 1);
    const claimFor = optionalTime("claimFor", options.claimFor, SHORT) ?? 30_000;
    job.context.workers.add(this);
    this.#stopped = this.#run(job, ["CACHE.WBCLAIM", job.queue, `${batchSize}`, ms(claimFor)]);
  }

  /** Resolves once the batch in hand, if any, is flushed and acknowledged. */
  stop(): Promise<void> {
    this.#stopping.abort();
    const timer = setTimeout(() => this.#givingUp.abort(new Error("no reply")), STOP_MS);
    return this.#stopped.finally(() => clearTimeout(timer));
  }

  async #run(job: Job, claim: Command): Promise<void> {
    const { server, reporter, workers } = job.context;
    const [stopping, { signal }] = [this.#stopping.signal, this.#givingUp];
    const waitPool = new WaitPool(server.adapter, 1);
    for (let failures = 0; !stopping.aborted;) {
      try {
        // The application's client follows redirects and failovers, so it goes first.
        let claimed = (await abortable(server.send(claim), signal)) as Claimed[];
        if (claimed.length === 0 && !stopping.aborted) {
          const waited = await waitPool.send(claim, { ms: WAIT_MS, signal });
          claimed = (waited?.reply ?? []) as Claimed[];
          if (claimed.length === 0 && !waited?.parked) await backOff(5, WAIT_MS, stopping);
        }
        await flushAndAcknowledge(job, claimed);
        failures = 0;
      } catch (error) {
        reporter.warn("a write-behind worker could not finish a batch", job.queue, error);
        await backOff(4 + failures++, LONGEST_PAUSE_MS, stopping);
      }
    }
    waitPool.closeIdle();
    workers.delete(this);
  }
}

async function flushAndAcknowledge({ context, queue, policy, flush }: Job, claimed: Claimed[]) {
  const prefixLength = Buffer.byteLength(context.server.adapter.prefix);
  const writes: Write<unknown>[] = [];
  const ack: Command = ["CACHE.WBACK", queue, ms(requireTtl(policy))];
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
  await flush(writes);
  await context.server.sendUntilConfirmed(ack, {});
}
