import type { RedisClient } from "./clients/adapter.js";
import type { Context } from "./context.js";
import { SHORT, SHORT_OR_ZERO, ZERO_OR_MORE, type Duration } from "./duration.js";
import { Reporter } from "./events.js";
import { Lines } from "./fetch/line.js";
import { fetchMany, fetchOne } from "./fetch/read-through.js";
import { Filter } from "./filter.js";
import { checkKey, isFunction, refuse, type Key } from "./key.js";
import { Lifetime } from "./lifetime.js";
import { pairsOf, type Entry, type Loader, type ManyLoader, type Rows } from "./loader.js";
import { MissRate } from "./miss-rate.js";
import { checkTag, count, DEFAULTS, optionalTime, override } from "./options.js";
import { requireTtl, version } from "./options.js";
import type { CacheOptions, FetchOptions, InvalidateOptions } from "./options.js";
import type { InvalidateTagOptions, Policy, PutOptions } from "./options.js";
import { Queue, type QueueOptions } from "./queue.js";
import { currentScope, taintOnError } from "./scope.js";
import type { Change } from "./server/change.js";
import { replyDeadline, retryDeadline } from "./server/retry.js";
import { Server } from "./server/server.js";
import { prepareRow } from "./server/writes.js";
import { abortable, before } from "./signals.js";
import { Slots } from "./slots.js";
import type { Worker } from "./worker.js";

const PUTS_IN_FLIGHT = 1000;
/** How long `close` waits for Redis to take tokens back. Their locks run out in any case. */
const CLOSE_MS = 5000;

/** The codec's type. If the codec takes anything, as `json` does, the loader's. */
type Value<C, V> = unknown extends C ? V : C;

type Options = FetchOptions<unknown> | undefined;

interface Arguments<L> {
  ttl: Duration | undefined;
  loader: L;
  options: Options;
}

/**
 * A read-through cache on a node-redis or ioredis client. The client stays yours, to connect and
 * to close. A number that stands for a time is seconds.
 */
export class Cache<T = string> {
  readonly #context: Context;
  readonly #policy: Policy;
  readonly #workers = new Set<Worker>();
  #closed: Promise<void> | undefined;

  constructor(client: RedisClient, options: CacheOptions<T> = {}) {
    const { logger = console, onEvent } = options;
    if (!isFunction(logger?.warn)) refuse("logger", "an object with a warn method", logger);
    if (onEvent !== undefined && !isFunction(onEvent)) refuse("onEvent", "a function", onEvent);
    const { maxBackgroundRefreshes = 16, maxDirectLoads = 16, maxWaitConnections = 4 } = options;
    const server = Server.of(client);
    this.#policy = override(DEFAULTS, options, server.adapter.prefix);
    this.#context = {
      server,
      reporter: new Reporter(logger, onEvent),
      lifetime: new Lifetime(),
      missRate: new MissRate(),
      filterChecks: new Map(),
      backgroundSlots: new Slots(count("maxBackgroundRefreshes", maxBackgroundRefreshes, 1)),
      directSlots: new Slots(count("maxDirectLoads", maxDirectLoads, 1)),
      maxWaitConnections: count("maxWaitConnections", maxWaitConnections, 0),
    };
  }

  /**
   * Returns the key's value, or null if there is no such row. On a miss one caller runs its
   * loader, and the others, in every process, wait for the result.
   *
   * @throws {ShedError} if there is no value, and this caller may not load one.
   */
  fetch<V extends C, C = T>(
    key: Key,
    loader: Loader<V>,
    options?: FetchOptions<C>,
  ): Promise<Value<C, V> | null>;
  /** The same, with a ttl for this call. */
  fetch<V extends C, C = T>(
    key: Key,
    ttl: Duration,
    loader: Loader<V>,
    options?: FetchOptions<C>,
  ): Promise<Value<C, V> | null>;
  fetch(key: Key, second: unknown, third?: unknown, fourth?: unknown): Promise<unknown> {
    return taintOnError((scope) => {
      checkKey(key);
      const { ttl, loader, options } = readArguments<Loader<unknown>>(second, third, fourth);
      const policy = this.#begin(options, ttl);
      return fetchOne(this.#context, policy, key, loader, options?.signal, scope);
    });
  }

  /**
   * Returns a value or null for each key, in their order. The loader is called once, for the keys
   * that are neither cached nor being loaded, and again only if another caller's load falls through.
   */
  fetchMany<V extends C, C = T>(
    keys: Iterable<string>,
    loader: ManyLoader<V>,
    options?: FetchOptions<C>,
  ): Promise<Map<string, Value<C, V> | null>>;
  /** The same, with a ttl for this call. */
  fetchMany<V extends C, C = T>(
    keys: Iterable<string>,
    ttl: Duration,
    loader: ManyLoader<V>,
    options?: FetchOptions<C>,
  ): Promise<Map<string, Value<C, V> | null>>;
  fetchMany(
    keys: Iterable<string>,
    second: unknown,
    third?: unknown,
    fourth?: unknown,
  ): Promise<Map<Key, unknown>> {
    return taintOnError((scope) => {
      if (typeof keys !== "object") refuse("keys", "an array of strings", keys);
      const distinct = new Set(keys);
      for (const key of distinct) {
        if (typeof key !== "string") refuse("a key", "a string", key);
        checkKey(key);
      }
      const { ttl, loader, options } = readArguments<ManyLoader<unknown>>(second, third, fourth);
      const policy = this.#begin(options, ttl);
      return fetchMany(this.#context, policy, distinct, loader, options?.signal, scope);
    });
  }

  /**
   * Stores a value, or with null that there is no such row. Returns false if its version is below
   * the key's floor. In a `transaction` it is stored after the commit, and this returns true.
   */
  async put<C = T>(key: Key, value: NoInfer<C> | null, options?: PutOptions<C>): Promise<boolean> {
    return (await this.#put([[key, value]], options)) === 1;
  }

  /** Stores many values, each perhaps an `entry`. Returns how many were not below their floors. */
  async putMany<C = T>(
    rows: Rows<NoInfer<C | Entry<C>> | null>,
    options?: PutOptions<C>,
  ): Promise<number> {
    return this.#put(pairsOf(rows, "putMany's rows"), options);
  }

  /**
   * Invalidates a key, and any load of it in flight. Returns whether the key existed. Call it inside
   * `transaction`, or else after the commit.
   *
   * @throws {NotConfirmedError} outside a transaction, if Redis has failed for all of `retryFor`.
   * The cache goes on trying.
   */
  async invalidate(key: Key, options: InvalidateOptions = {}): Promise<boolean> {
    checkKey(key);
    const hold = optionalTime("hold", options.hold, SHORT_OR_ZERO);
    const details = { version: version(options.version), hold };
    return Number(await this.#invalidate(key, details, options)) === 1;
  }

  /**
   * Invalidates every key that carries the tag, on every node of a cluster.
   *
   * @throws {NotConfirmedError} as `invalidate` does.
   */
  async invalidateTag(tag: string, options: InvalidateTagOptions = {}): Promise<void> {
    checkTag(tag, this.#context.server.adapter.prefix);
    await this.#invalidate(tag, { isTag: true }, options);
  }

  /** The Bloom filter of this name. */
  filter(name: Key): Filter {
    return new Filter(this.#context, name);
  }

  /** The write-behind queue of this name. */
  queue<C = T>(name: Key, options: QueueOptions<C> = {}): Queue<C> {
    const policy = override(this.#policy, options, this.#context.server.adapter.prefix);
    return new Queue(this.#context, name, policy, this.#workers);
  }

  /**
   * Stops the workers, aborts the fetches under way with `ClosedError`, gives their tokens back,
   * drains the outbox, and closes the connections for waiting. Close the client afterwards.
   */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async #close(): Promise<void> {
    const { server, lifetime, reporter } = this.#context;
    // A flush in hand may itself use the cache.
    if (this.#workers.size > 0) await Promise.all([...this.#workers].map((w) => w.stop()));
    const ended = lifetime.end().then(() => Lines.of(server).stopDeserted());
    await before(performance.now() + CLOSE_MS, ended);
    await server.outbox.drain(reporter);
    void Lines.of(server).stopDeserted();
    server.waitPool.closeIdle();
    server.adapter.release();
  }

  /** Checks that a call may begin, and gives its policy. */
  #begin(options: Options, ttl?: Duration): Policy {
    const { server, lifetime } = this.#context;
    const isPlain = !options && ttl === undefined;
    const policy = isPlain
      ? this.#policy
      : override(this.#policy, options ?? {}, server.adapter.prefix, ttl);
    requireTtl(policy);
    lifetime.check(options?.signal);
    return policy;
  }

  async #put(rows: (readonly [Key, unknown])[], options: Options): Promise<number> {
    const { server, lifetime, reporter } = this.#context;
    const policy = this.#begin(options);
    const { savepoint } = currentScope();
    const puts = rows.map(([key, value]) => {
      checkKey(key);
      const name = server.name(key);
      const row = prepareRow(server, name, value, policy);
      const change = { reporter, key, name, version: row.policy.version };
      return savepoint
        ? () => savepoint.transaction.change(savepoint, server, change, row.command)
        : () => server.outbox.send(change, Infinity, row.command);
    });
    let stored = 0;
    for (let start = 0; start < puts.length; start += PUTS_IN_FLIGHT) {
      lifetime.check(options?.signal);
      if (puts.length > 1) server.adapter.pipeline();
      // A transaction must know of every key at once, as it may end before the replies.
      const sent = puts
        .slice(start, savepoint ? undefined : start + PUTS_IN_FLIGHT)
        .map((p) => p());
      const replies = await abortable(lifetime.track(Promise.all(sent)), options?.signal);
      if (savepoint) return puts.length;
      stored += replies.filter((reply) => reply !== null).length;
    }
    return stored;
  }

  async #invalidate(
    key: Key,
    details: Pick<Change, "isTag" | "version" | "hold">,
    options: InvalidateTagOptions,
  ): Promise<unknown> {
    const { server, lifetime, reporter } = this.#context;
    const stale = optionalTime("stale", options.stale, ZERO_OR_MORE);
    const again = optionalTime("again", options.again, SHORT);
    const change = { reporter, key, name: server.name(key), stale, again, ...details };
    const deadline = retryDeadline(options);
    lifetime.check(options.signal);
    const { savepoint } = currentScope();
    const sent = savepoint
      ? savepoint.transaction.change(savepoint, server, change)
      : server.outbox.invalidate(change, deadline, replyDeadline(deadline));
    try {
      return await abortable(lifetime.track(sent), options.signal);
    } catch (error) {
      reporter.emit({ type: "error", key, error });
      throw error;
    }
  }
}

/** Reads `(loader, options?)` or `(ttl, loader, options?)`. */
function readArguments<L>(first: unknown, second: unknown, third: unknown): Arguments<L> {
  if (isFunction(first)) {
    if (second !== undefined && typeof second !== "object") {
      refuse("what follows the loader", "an object of options, such as { ttl }", second);
    }
    return { ttl: undefined, loader: first as L, options: second as Options };
  }
  if (!isFunction(second)) refuse("loader", "a function", second);
  return { ttl: first as Duration, loader: second as L, options: third as Options };
}
