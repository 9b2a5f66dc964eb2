import { text, type Codec } from "./codec.js";
import { milliseconds, POSITIVE, SHORT_OR_ZERO, UNLIMITED, ZERO_OR_MORE } from "./duration.js";
import type { Duration, Range } from "./duration.js";
import type { ShedError } from "./errors.js";
import type { CacheEvent, Logger } from "./events.js";
import { checkKey, isFunction, refuse, show, type Item, type Key } from "./key.js";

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

type Fallback<T> = (key: string, error: ShedError) => T | null | PromiseLike<T | null>;

export interface CacheOptions<T = string> extends WritePolicy<T>, ReadPolicy<T> {
  /** The most background refreshes at a time. Any more are skipped. Default: 16. */
  maxBackgroundRefreshes?: number | undefined;
  /** The most loads at a time while Redis fails. Any more wait their turn. Default: 16. */
  maxDirectLoads?: number | undefined;
  /** The most connections to each primary that are opened for waiting. Default: 4. */
  maxWaitConnections?: number | undefined;
  onEvent?: ((event: CacheEvent) => unknown) | undefined;
  /** Default: `console`. */
  logger?: Logger | undefined;
}

export interface PutOptions<T = string> extends WritePolicy<T> {
  version?: Version | null | undefined;
  signal?: AbortSignal | undefined;
}

export interface FetchOptions<T = string> extends PutOptions<T>, ReadPolicy<T> {}

export interface RetryOptions {
  /** How long to keep trying while Redis fails. Default: 5 s. */
  retryFor?: Duration | undefined;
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

/** The options in force for a call, checked, with times in milliseconds. */
export interface Policy {
  readonly ttl: number | undefined;
  /** Milliseconds, or a percentage as the server reads it. */
  readonly jitter: number | string | undefined;
  readonly nullTtl: number | undefined;
  readonly stale: number;
  readonly codec: Codec<unknown>;
  readonly tags: readonly string[];
  readonly version: string | undefined;
  readonly early: number;
  readonly maxWait: number;
  readonly shedAtMaxWait: boolean;
  readonly backoff: number;
  readonly lag: number;
  readonly maxLoad: number;
  readonly backgroundRefresh: boolean;
  readonly guard: Guard | null;
  readonly passError: (error: unknown) => boolean;
  readonly whenShed: "throw" | Fallback<unknown>;
  readonly whenRedisFails: "throw" | "load";
}

export const DEFAULTS: Policy = {
  ttl: undefined,
  jitter: undefined,
  nullTtl: undefined,
  stale: 0,
  codec: text,
  tags: [],
  version: undefined,
  early: 0,
  maxWait: 10_000,
  shedAtMaxWait: false,
  backoff: 0,
  lag: 0,
  maxLoad: 60_000,
  backgroundRefresh: false,
  guard: null,
  passError: () => false,
  whenShed: "throw",
  whenRedisFails: "throw",
};

const MAX_TAGS = 1000;
const MAX_TAG_BYTES = 512;
const MAX_VERSION = 2n ** 63n - 1n;

/** Lays options over a policy. It refuses now what the server would refuse only after a load. */
export function override(
  base: Policy,
  options: FetchOptions<unknown>,
  prefix: Key,
  ttl = options.ttl,
): Policy {
  const { codec, guard, passError, whenShed, whenRedisFails } = options;
  if (codec !== undefined && !(isFunction(codec?.encode) && isFunction(codec.decode))) {
    refuse("codec", "an object with encode and decode, such as the exported json", codec);
  }
  if (guard) {
    checkKey(guard.filter, "guard.filter");
    if (guard.item === undefined) refuse("guard.item", "an item or a function", guard.item);
    if (guard.source) checkRebuild(guard.source.scan, guard.source);
  }
  if (passError !== undefined && !isFunction(passError)) {
    refuse("passError", "a function", passError);
  }
  if (whenShed !== undefined && whenShed !== "throw" && !isFunction(whenShed)) {
    refuse("whenShed", '"throw" or a function', whenShed);
  }
  if (whenRedisFails !== undefined && whenRedisFails !== "throw" && whenRedisFails !== "load") {
    refuse("whenRedisFails", '"throw" or "load"', whenRedisFails);
  }
  return {
    ttl: optionalTime("ttl", ttl, POSITIVE) ?? base.ttl,
    jitter: options.jitter === undefined ? base.jitter : jitter(options.jitter),
    nullTtl: optionalTime("nullTtl", options.nullTtl, POSITIVE) ?? base.nullTtl,
    stale: optionalTime("stale", options.stale, ZERO_OR_MORE) ?? base.stale,
    codec: codec ?? base.codec,
    tags: options.tags === undefined ? base.tags : addTags(base.tags, options.tags, prefix),
    version: version(options.version) ?? base.version,
    early: optionalTime("early", options.early, ZERO_OR_MORE) ?? base.early,
    maxWait: optionalTime("maxWait", options.maxWait, UNLIMITED) ?? base.maxWait,
    shedAtMaxWait: options.shedAtMaxWait ?? base.shedAtMaxWait,
    backoff: optionalTime("backoff", options.backoff, SHORT_OR_ZERO) ?? base.backoff,
    lag: optionalTime("lag", options.lag, SHORT_OR_ZERO) ?? base.lag,
    maxLoad: optionalTime("maxLoad", options.maxLoad, UNLIMITED) ?? base.maxLoad,
    backgroundRefresh: options.backgroundRefresh ?? base.backgroundRefresh,
    guard: guard === undefined ? base.guard : guard,
    passError: passError ?? base.passError,
    whenShed: whenShed ?? base.whenShed,
    whenRedisFails: whenRedisFails ?? base.whenRedisFails,
  };
}

export function requireTtl({ ttl }: Policy): number {
  if (ttl === undefined) throw new RangeError("a ttl is needed, for the cache or for the call");
  return ttl;
}

export function optionalTime(
  name: string,
  duration: Duration | null | undefined,
  range: Range,
): number | undefined {
  if (duration === undefined || duration === null) return undefined;
  return milliseconds(name, duration, range);
}

export function count(name: string, value: number, least: number): number {
  if (Number.isSafeInteger(value) && value >= least) return value;
  throw new RangeError(`${name} must be a whole number, ${least} or more, not ${show(value)}`);
}

export function checkRebuild(scan: unknown, size: FilterSize): void {
  if (!isFunction(scan)) refuse("scan", "a function that starts the query", scan);
  count("capacity", size?.capacity, 1);
}

export function version(given: Version | null | undefined): string | undefined {
  if (given === undefined || given === null) return undefined;
  const exact = exactInteger("version", given);
  if (exact >= 0n && exact <= MAX_VERSION) return String(exact);
  throw new RangeError(`version must be from 0 to 2^63 - 1, not ${show(given)}`);
}

export function exactInteger(name: string, given: bigint | number | string): bigint {
  if (typeof given === "bigint") return given;
  if (typeof given === "string" ? /^\s*-?\d{1,30}\s*$/.test(given) : Number.isSafeInteger(given)) {
    return BigInt(given);
  }
  throw new RangeError(
    `${name} must be an integer, and above 2^53 a bigint or a string, not ${show(given)}`,
  );
}

export function checkTag(tag: string, prefix: Key): void {
  if (typeof tag !== "string") refuse("a tag", "a string", tag);
  if (tag === "" || Buffer.byteLength(tag) + Buffer.byteLength(prefix) > MAX_TAG_BYTES) {
    throw new RangeError(
      `a tag must have 1 to ${MAX_TAG_BYTES} bytes, with any key prefix, not ${show(tag)}`,
    );
  }
}

function addTags(base: readonly string[], more: readonly string[], prefix: Key): string[] {
  if (!Array.isArray(more)) refuse("tags", "an array of strings", more);
  const tags = [...new Set<string>([...base, ...more])];
  if (tags.length > MAX_TAGS) {
    throw new RangeError(`a key can have at most ${MAX_TAGS} tags, not ${tags.length}`);
  }
  for (const tag of tags) checkTag(tag, prefix);
  return tags;
}

function jitter(given: Duration): number | string {
  if (typeof given === "string" && given.includes("%")) {
    const percent = Number(/^\s*(\d+(?:\.\d+)?)\s*%\s*$/.exec(given)?.[1]);
    if (percent <= 100) return `${percent}%`;
    throw new RangeError(`jitter must be from 0% to 100% of the ttl, not ${show(given)}`);
  }
  const bare = typeof given === "object" ? NaN : Number(given);
  if (bare > 0 && bare < 1) {
    throw new RangeError(`jitter ${bare} is ambiguous: write a share ("10%") or a time ("100ms")`);
  }
  return milliseconds("jitter", given, ZERO_OR_MORE);
}
