import type { Codec } from "./codec.js";
import type { Duration } from "./duration.js";
import type { ShedError } from "./errors.js";
import type { CacheEvent, Logger } from "./events.js";
import type { Item, Key } from "./key.js";

/** A row's version, from 0 to 2^63 - 1. Above 2^53 it must be a bigint or a string. */
export type Version = bigint | number | string;

export type Items = Iterable<Item> | AsyncIterable<Item>;

export interface FilterSize {
  /** How many items to expect. */
  capacity: number;
  /** The share of missing rows that may pass. Default: 0.01. */
  errorRate?: number | undefined;
}

export interface Source extends FilterSize {
  /** Starts a query for the items of all rows, on the primary database. */
  scan: () => Items | PromiseLike<Items>;
}

export interface Guard {
  /** The name of the Bloom filter. */
  filter: Key;
  /** What the filter would hold for the key, or a function that derives that from the key. */
  item: Item | ((key: string) => Item);
  /** If the filter turns out not to guard, one process rebuilds it from this. */
  source?: Source | undefined;
}

interface WritePolicy<T> {
  /** How long a value stays fresh. */
  ttl?: Duration | undefined;
  /** The most that is added to a ttl at random: a duration or `"10%"`. Default: the server's. */
  jitter?: Duration | undefined;
  /** How long "no such row" is remembered. Default: the server's. */
  nullTtl?: Duration | undefined;
  /** How long a value is served past its ttl, while one caller refreshes it. Default: 0. */
  stale?: Duration | undefined;
  /** Default: `text`. */
  codec?: Codec<T> | undefined;
  /** A call's tags are added to its cache's. */
  tags?: readonly string[] | undefined;
}

interface ReadPolicy<T> {
  /** How long before the end of its ttl a value is refreshed. Default: 0. */
  early?: Duration | undefined;
  /** How long to wait for another process's load, before this one loads too. Default: 10 s. */
  maxWait?: Duration | undefined;
  /** Whether to shed a caller at `maxWait` instead. Default: false. */
  shedAtMaxWait?: boolean | undefined;
  /** How long callers are shed after a load of their key has failed. Default: 0. */
  backoff?: Duration | undefined;
  /** The worst lag of the database replica that the loader reads. Default: 0. */
  lag?: Duration | undefined;
  /** How long a load's lock is renewed. Default: 60 s. */
  maxLoad?: Duration | undefined;
  /** Whether stale and early refreshes run after their caller has returned. Default: false. */
  backgroundRefresh?: boolean | undefined;
  /** A filter to ask before loading. `null` turns the cache's guard off for one call. */
  guard?: Guard | null | undefined;
  /** Picks out more errors that are an answer, as NestJS's 4xx are, and not a failed load. */
  passError?: ((error: unknown) => boolean) | undefined;
  /** What a shed caller gets: the `ShedError` (the default), or the result of a fallback. */
  whenShed?: "throw" | Fallback<NoInfer<T>> | undefined;
  /** Whether to throw the client's error (the default), or to load without the cache. */
  whenRedisFails?: "throw" | "load" | undefined;
}

export type Fallback<T> = (key: string, error: ShedError) => T | null | PromiseLike<T | null>;

export interface CacheOptions<T = string> extends WritePolicy<T>, ReadPolicy<T> {
  /** The most background refreshes at a time. Any more are skipped. Default: 16. */
  maxBackgroundRefreshes?: number | undefined;
  /** The most loads at a time while Redis fails. Any more wait their turn. Default: 16. */
  maxDirectLoads?: number | undefined;
  /** The most connections to each primary that are opened for waiting. Default: 4. */
  maxWaitConnections?: number | undefined;
  /** How many values to keep in this process's memory as well. Default: 0. */
  localSize?: number | undefined;
  /** The longest that such a copy is kept. Default: 60 s. */
  localMaxAge?: Duration | undefined;
  onEvent?: ((event: CacheEvent) => unknown) | undefined;
  /** Default: `console`. */
  logger?: Logger | undefined;
}

export interface PutOptions<T = string> extends WritePolicy<T> {
  version?: Version | null | undefined;
  /** Ends the wait only. The row has changed either way, so the value is still sent. */
  signal?: AbortSignal | undefined;
}

export interface FetchOptions<T = string> extends PutOptions<T>, ReadPolicy<T> {}

export interface RetryOptions {
  /** How long to keep trying while Redis fails. Default: 5 s. */
  retryFor?: Duration | undefined;
  /** Ends the wait and the retries. An invalidation is still sent, since its row has changed. */
  signal?: AbortSignal | undefined;
}

export interface InvalidateTagOptions extends RetryOptions {
  /** Keeps the value, as stale, for this long. */
  stale?: Duration | undefined;
  /** Has the server repeat the invalidation after this delay. */
  again?: Duration | undefined;
}

export interface InvalidateOptions extends InvalidateTagOptions {
  /** The row's new version. No lower one is stored during the hold. */
  version?: Version | null | undefined;
  /** How long that floor lasts. Default: the server's. */
  hold?: Duration | undefined;
}
