import type { Duration } from "./duration.js";
import type { Version } from "./options.js";

export interface LoadContext {
  /** Aborts when the caller's signal does, or when the cache closes. Pass it to the query. */
  readonly signal: AbortSignal;
  /** The key's floor, if it has one. The row has then just changed: read it from the primary. */
  readonly floor: bigint | null;
}

export interface ManyLoadContext {
  /** Aborts when the caller's signal does, or when the cache closes. Pass it to the query. */
  readonly signal: AbortSignal;
  /** The floors of those keys that have one. */
  readonly floors: ReadonlyMap<string, bigint>;
}

/** What a loader gives for a key: a value, null or undefined for no row, or a wrapper of those. */
export type Loaded<T> = T | null | undefined | Entry<T> | Uncached<T>;

export type Loader<T> = (context: LoadContext) => Loaded<T> | PromiseLike<Loaded<T>>;

/** Rows by key: a `Map`, a list of pairs, or an object. */
export type Rows<T> = Iterable<readonly [string, T]> | Readonly<Record<string, T>>;

/** Loads several keys with one query. A key that it leaves out has no row. */
export type ManyLoader<T> = (
  keys: string[],
  context: ManyLoadContext,
) => Rows<Loaded<T>> | PromiseLike<Rows<Loaded<T>>>;

export interface EntryOptions {
  /** Replaces the call's ttl. */
  ttl?: Duration | undefined;
  /** Added to the call's tags. */
  tags?: readonly string[] | undefined;
  /** Replaces the call's version. */
  version?: Version | null | undefined;
}

export class Entry<T> {
  declare private readonly brand: "entry";
  readonly value: T | null | undefined;
  readonly options: EntryOptions;

  constructor(value: T | null | undefined, options: EntryOptions) {
    this.value = value;
    this.options = options;
  }
}

export class Uncached<T> {
  declare private readonly brand: "uncached";
  readonly value: T | null | undefined;

  constructor(value: T | null | undefined) {
    this.value = value;
  }
}

/** A row together with what only its loader knows: its tags, version or ttl. */
export function entry<T = never>(value: T | null | undefined, options: EntryOptions): Entry<T> {
  return new Entry(value, options);
}

/** A result for this caller alone. Nothing is stored, and other callers load side by side. */
export function uncached<T = never>(value: T | null | undefined): Uncached<T> {
  return new Uncached(value);
}

export function pairsOf<T>(rows: Rows<T>, what: string): (readonly [string, T])[] {
  if (typeof rows === "object" && rows !== null) {
    const pairs = Symbol.iterator in rows && [...rows];
    if (pairs && pairs.every(Array.isArray)) return pairs;
    // A stream or a response has no fields either, which would say that no key has a row.
    if (!pairs && isPlainObject(rows)) return Object.entries(rows);
  }
  throw new TypeError(`${what} must be a Map, a list of [key, value] pairs, or a plain object`);
}

function isPlainObject(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}
