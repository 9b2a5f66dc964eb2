import { ignore, type RedisClient } from "./clients/adapter.js";
import type { Context } from "./context.js";
import { optionalTime, POSITIVE, SHORT, SHORT_OR_ZERO, ZERO_OR_MORE } from "./duration.js";
import type { Duration } from "./duration.js";
import { Reporter } from "./events.js";
import type { Request } from "./fetch/call.js";
import { stopDesertedLines } from "./fetch/line.js";
import { fetchMany, fetchOne } from "./fetch/read-through.js";
import { Filter } from "./filter.js";
import { checkKey, isFunction, refuse, type Key } from "./key.js";
import { Lifetime } from "./lifetime.js";
import { pairsOf, type Entry, type Loader, type ManyLoader, type Rows } from "./loader.js";
import { MissRate } from "./miss-rate.js";
import type { CacheOptions, FetchOptions, InvalidateOptions } from "./options.js";
import type { InvalidateTagOptions, PutOptions } from "./options.js";
import { checkTag, count, DEFAULTS, override, requireTtl, version, type Policy } from "./policy.js";
import { Queue, type QueueOptions } from "./queue.js";
import { currentScope, taintOnError, type Scope } from "./scope.js";
import { commandOf, type Change } from "./server/change.js";
import { Copies } from "./server/copies.js";
import { untilConfirmed } from "./server/retry.js";
import { Server } from "./server/server.js";
import { prepareRow } from "./server/writes.js";
import { abortable } from "./signals.js";
import { Slots } from "./slots.js";
import { before } from "./timers.js";

const PUTS_IN_FLIGHT = 1000;
/** How long `close` waits for Redis to take tokens back. Their locks run out in any case. */
const CLOSE_MS = 5000;

/** The codec's type. If the codec takes anything, as `json` does, the loader's. */
type Value<C, V> = unknown extends C ? V : C;

type Options = FetchOptions<unknown> | undefined;

/**
 * A read-through cache on a node-redis or ioredis client. The client stays yours, to connect and
 * to close. A number that stands for a time is seconds.
 */
export class Cache<T = string> {
  readonly #context: Context;
  readonly #policy: Policy;
  #closed: Promise<void> | undefined;

  constructor(client: RedisClient, options: CacheOptions<T> = {}) {
    const { logger = console, onEvent } = options;
    if (!isFunction(logger?.warn)) refuse("logger", "an object with a warn method", logger);
    if (onEvent !== undefined && !isFunction(onEvent)) refuse("onEvent", "a function", onEvent);
    const { maxBackgroundRefreshes = 16, maxDirectLoads = 16, maxWaitConnections = 4 } = options;
    const size = count("localSize", options.localSize ?? 0, 0);
    const maxAge = optionalTime("localMaxAge", options.localMaxAge, POSITIVE) ?? 60_000;
    const server = Server.of(client);
    const reporter = new Reporter(logger, onEvent);
    this.#policy = override(DEFAULTS, options, server.adapter.prefix);
    this.#context = {
      server,
      reporter,
      lifetime: new Lifetime(),
      missRate: new MissRate(),
      filterChecks: new Map(),
      workers: new Set(),
      backgroundSlots: new Slots(count("maxBackgroundRefreshes", maxBackgroundRefreshes, 1)),
      directSlots: new Slots(count("maxDirectLoads", maxDirectLoads, 1)),
      waitPool: server.waitPool(count("maxWaitConnections", maxWaitConnections, 0)),
      copies: size > 0 ? new Copies(server.adapter, reporter, { size, maxAge }) : undefined,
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
  fetch(key: Key, ...rest: unknown[]): Promise<unknown> {
    return taintOnError((scope) => {
      checkKey(key);
      const [ttl, loader, options] = readArguments<Loader<unknown>>(rest);
      return fetchOne(this.#begin(scope, options, ttl), key, loader);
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
  fetchMany(keys: Iterable<string>, ...rest: unknown[]): Promise<Map<Key, unknown>> {
    return taintOnError((scope) => {
      if (typeof keys !== "object") refuse("keys", "an array of strings", keys);
      const distinct = new Set(keys);
      for (const key of distinct) {
        if (typeof key !== "string") refuse("a key", "a string", key);
        checkKey(key);
      }
      const [ttl, loader, options] = readArguments<ManyLoader<unknown>>(rest);
      return fetchMany(this.#begin(scope, options, ttl), distinct, loader);
    });
  }

  /**
   * Stores a value, or with null that there is no such row. Returns false if its version is below
   * the key's floor. In a `transaction` it is stored after the commit, and this returns true.
   */
  async put<C = T>(key: Key, value: NoInfer<C> | null, options?: PutOptions<C>): Promise<boolean> {
    return (await abortable(this.#put([[key, value]], options), options?.signal)) === 1;
  }

  /** Stores many values, each perhaps an `entry`. Returns how many were not below their floors. */
  async putMany<C = T>(
    rows: Rows<NoInfer<C | Entry<C>> | null>,
    options?: PutOptions<C>,
  ): Promise<number> {
    return abortable(this.#put(pairsOf(rows, "putMany's rows"), options), options?.signal);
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
    return new Queue(this.#context, name, policy);
  }

  /**
   * Stops the workers, aborts the fetches under way with `ClosedError`, gives their tokens back,
   * drains the outbox, and closes the cache's own connections. Close the client afterwards.
   */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async #close(): Promise<void> {
    const { server, lifetime, reporter, waitPool, copies, workers } = this.#context;
    // A flush in hand may itself use the cache.
    if (workers.size > 0) await Promise.all([...workers].map((worker) => worker.stop()));
    copies?.close();
    const ended = lifetime.end().then(() => stopDesertedLines(server));
    await before(performance.now() + CLOSE_MS, ended).catch(ignore);
    await server.outbox.drain(reporter);
    void stopDesertedLines(server);
    waitPool.closeIdle();
    server.adapter.release();
  }

  /** Checks that a call may begin, and lays its options over the cache's. */
  #begin(scope: Scope, options: Options, ttl?: Duration): Request {
    const { server, lifetime } = this.#context;
    let policy = options ? override(this.#policy, options, server.adapter.prefix) : this.#policy;
    if (ttl !== undefined)
      policy = { ...policy, ttl: optionalTime("ttl", ttl, POSITIVE) ?? policy.ttl };
    requireTtl(policy);
    lifetime.check(options?.signal);
    return { context: this.#context, policy, scope, signal: options?.signal };
  }

  async #put(rows: (readonly [Key, unknown])[], options: Options): Promise<number> {
    const { server, lifetime, reporter } = this.#context;
    const { policy, scope } = this.#begin(currentScope(), { ...options, signal: undefined });
    const { savepoint } = scope;
    const puts = rows.map(([key, value]) => {
      checkKey(key);
      const name = server.name(key);
      const row = prepareRow(server, name, value, policy);
      const change = { reporter, key, name, version: row.version };
      return savepoint
        ? () => savepoint.transaction.change(savepoint, server, change, row.command)
        : () => server.outbox.send(change, Infinity, row.command);
    });
    // A transaction must know of every key at once, as it may end before the replies.
    const step = savepoint ? Infinity : PUTS_IN_FLIGHT;
    let stored = 0;
    for (let start = 0; start < puts.length; start += step) {
      lifetime.check();
      if (puts.length > 1) server.adapter.pipeline();
      const sent = Promise.all(puts.slice(start, start + step).map((put) => put()));
      const replies = await lifetime.track(sent);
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
    lifetime.check();
    const { savepoint } = currentScope();
    const sent = savepoint
      ? savepoint.transaction.change(savepoint, server, change)
      : untilConfirmed(commandOf(change), options, (end) => server.outbox.send(change, end));
    try {
      return await abortable(lifetime.track(sent), options.signal);
    } catch (error) {
      reporter.emit({ type: "error", key, error });
      throw error;
    }
  }
}

/** Reads `(loader, options?)` or `(ttl, loader, options?)`. */
function readArguments<L>(given: unknown[]): [Duration | undefined, L, Options] {
  const [ttl, loader, options] = isFunction(given[0]) ? [undefined, given[0], given[1]] : given;
  if (!isFunction(loader)) refuse("loader", "a function", loader);
  if (options !== undefined && typeof options !== "object") {
    refuse("what follows the loader", "an object of options, such as { ttl }", options);
  }
  return [ttl as Duration | undefined, loader as L, options as Options];
}
