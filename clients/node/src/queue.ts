import { encode, text, type Codec } from "./codec.js";
import type { Context } from "./context.js";
import type { Duration } from "./duration.js";
import { isOutage, notConfirmed, replyCode, ShedError } from "./errors.js";
import { fetchOne } from "./fetch/read-through.js";
import { checkKey, isFunction, refuse, type Key } from "./key.js";
import type { LoadContext } from "./loader.js";
import { DEFAULTS, exactInteger, requireTtl, type Policy } from "./policy.js";
import { currentScope } from "./scope.js";
import { retry } from "./server/retry.js";
import { abortable } from "./signals.js";
import { Worker, type Flush, type WorkerOptions } from "./worker.js";

export interface QueueOptions<T = string> {
  /** How long a key stays cached once it is flushed. Default: the cache's. */
  ttl?: Duration | undefined;
  /** Default: the cache's. */
  codec?: Codec<T> | undefined;
}

type Count = number | bigint | string | null | undefined;

/** Reads a counter from the primary database. No row counts as 0. */
export type Seed = (context: LoadContext) => Count | PromiseLike<Count>;

/** A write-behind queue. In a cluster, its name and its keys must share a hash tag. */
export class Queue<T = string> {
  readonly #context: Context;
  readonly #name: Key;
  readonly #policy: Policy;

  /** @internal */
  constructor(context: Context, name: Key, policy: Policy) {
    checkKey(name, "a queue's name");
    this.#context = context;
    this.#name = context.server.name(name);
    this.#policy = policy;
  }

  /** Stores a value, and queues it for the database. */
  async set(key: Key, value: T): Promise<void> {
    const bytes = encode(this.#policy.codec, value) ?? refuse("a value", "a row", value);
    await this.#write("CACHE.WBSET", key, bytes);
  }

  /** Queues the row's deletion. Until the flush, the key reads as having no row. */
  async delete(key: Key): Promise<void> {
    await this.#write("CACHE.WBDEL", key);
  }

  /**
   * Adds to a counter, and returns the sum. `seed` is called if Redis has nothing to add to.
   * It never counts twice: if the reply is lost, it rejects with `NotConfirmedError`.
   */
  increment(key: Key, by: number, seed: Seed, options?: { signal?: AbortSignal }): Promise<number>;
  increment(key: Key, by: bigint, seed: Seed, options?: { signal?: AbortSignal }): Promise<bigint>;
  async increment(
    key: Key,
    by: number | bigint,
    seed: Seed,
    { signal }: { signal?: AbortSignal } = {},
  ): Promise<number | bigint> {
    const amount = String(exactInteger("an increment", by));
    if (!isFunction(seed)) refuse("seed", "a function", seed);
    requireTtl(this.#policy);
    const deadline = performance.now() + this.#policy.maxWait;
    for (let seeded = false; ; seeded = true) {
      signal?.throwIfAborted();
      const sum = await abortable(this.#write("CACHE.WBINCRBY", key, amount), signal);
      if (sum !== null) return exactSum(sum as string | number, by);
      if (seeded && performance.now() >= deadline) throw new ShedError(0);
      await this.#seed(key, seed, signal);
    }
  }

  /** Starts a worker, which gives batches of writes to `flush` until it is stopped. */
  work(flush: Flush<T>, options: WorkerOptions = {}): Worker {
    this.#context.lifetime.check();
    const job = { context: this.#context, queue: this.#name, policy: this.#policy };
    return new Worker({ ...job, flush: flush as Flush<unknown> }, options);
  }

  async #seed(key: Key, seed: Seed, signal: AbortSignal | undefined): Promise<void> {
    const { ttl, jitter, maxWait, maxLoad, backoff } = this.#policy;
    const policy = { ...DEFAULTS, codec: text, ttl, jitter, maxWait, maxLoad, backoff };
    const load = async (context: LoadContext): Promise<string> =>
      String(exactInteger("a seed", (await seed(context)) ?? 0));
    // A copy in this process would say nothing of what Redis has to add to.
    const context = { ...this.#context, copies: undefined };
    // The increment does not wait for a commit, so neither can its seed.
    const scope = { ...currentScope(), savepoint: undefined };
    if ((await fetchOne({ context, policy, scope, signal }, key, load)) !== null) return;
    // A null marker has nothing to add to, and grants no lock.
    await context.server.send(["CACHE.INVALIDATE", context.server.name(key)]);
  }

  // A resent set or delete could overtake another writer's, so none of the three is resent.
  async #write(name: string, key: Key, ...rest: Key[]): Promise<unknown> {
    const { server, lifetime } = this.#context;
    checkKey(key);
    lifetime.check();
    const target = { name: server.name(key) };
    const write = () => server.write([name, this.#name, target.name, ...rest], target, true);
    try {
      return await lifetime.track(retry(write, (error) => replyCode(error) === "TRYAGAIN"));
    } catch (cause) {
      if (!isOutage(cause) || replyCode(cause)) throw cause;
      throw notConfirmed(name, key, cause);
    }
  }
}

function exactSum(sum: string | number, like: number | bigint): number | bigint {
  if (Number.isSafeInteger(Number(sum)))
    return typeof like === "bigint" ? BigInt(sum) : Number(sum);
  if (typeof like === "bigint" && typeof sum === "string") return BigInt(sum);
  throw new RangeError(
    "the increment was counted, but the sum is past 2^53: " +
      "increment by a bigint, and give ioredis the stringNumbers option",
  );
}
