// Checks the options. It refuses now what the server would refuse only after a load.

import { text, type Codec } from "./codec.js";
import { milliseconds, POSITIVE, SHORT_OR_ZERO, UNLIMITED, ZERO_OR_MORE } from "./duration.js";
import type { Duration, Range } from "./duration.js";
import { checkKey, isFunction, refuse, show, type Key } from "./key.js";
import type { Fallback, FetchOptions, FilterSize, Guard, Version } from "./options.js";

const MAX_TAGS = 1000;
const MAX_TAG_BYTES = 512;
const MAX_VERSION = 2n ** 63n - 1n;

/** Gives what a policy holds for an option, or throws. `before` is what it held without it. */
type Check<T> = (given: never, name: string, before: T, prefix: Key) => T;

const option = <T>(initial: T, check: Check<NoInfer<T>>) => ({ initial, check });

const time = <T extends number | undefined>(initial: T, range: Range) =>
  option<T | number>(initial, (given, name) => milliseconds(name, given, range));

const oneOf = <T>(initial: T, expected: string, fits: (given: T) => boolean) =>
  option(initial, (given, name) => (fits(given) ? given : refuse(name, expected, given)));

/** The options that a call may override. */
const OPTIONS = {
  ttl: time(undefined, POSITIVE),
  /** Milliseconds, or a percentage as the server reads it. */
  jitter: option<number | string | undefined>(undefined, jitter),
  nullTtl: time(undefined, POSITIVE),
  stale: time(0, ZERO_OR_MORE),
  codec: oneOf<Codec<unknown>>(text, "an object with encode and decode, such as json", isCodec),
  tags: option<readonly string[]>([], addTags),
  version: option<string | undefined>(undefined, version),
  early: time(0, ZERO_OR_MORE),
  maxWait: time(10_000, UNLIMITED),
  shedAtMaxWait: option<boolean>(false, Boolean),
  backoff: time(0, SHORT_OR_ZERO),
  lag: time(0, SHORT_OR_ZERO),
  maxLoad: time(60_000, UNLIMITED),
  backgroundRefresh: option<boolean>(false, Boolean),
  guard: option<Guard | null>(null, guard),
  passError: oneOf<(error: unknown) => boolean>(() => false, "a function", isFunction),
  whenShed: oneOf<"throw" | Fallback<unknown>>("throw", '"throw" or a function', isWhenShed),
  whenRedisFails: oneOf<string>("throw", '"throw" or "load"', (it) => /^(throw|load)$/.test(it)),
};
const NAMES = Object.keys(OPTIONS) as (keyof Policy)[];

/** The options in force for a call, checked, with times in milliseconds. */
export type Policy = { readonly [N in keyof typeof OPTIONS]: (typeof OPTIONS)[N]["initial"] };

export const DEFAULTS = Object.fromEntries(NAMES.map((n) => [n, OPTIONS[n].initial])) as Policy;

/** Lays options over a policy. Null is as good as nothing, except that it turns a guard off. */
export function override(base: Policy, options: FetchOptions<unknown>, prefix: Key): Policy {
  const policy: Record<string, unknown> = { ...base };
  for (const name of NAMES) {
    const given = options[name];
    if (given === undefined || (given === null && name !== "guard")) continue;
    policy[name] = OPTIONS[name].check(given as never, name, base[name] as never, prefix);
  }
  return policy as Policy;
}

export function requireTtl({ ttl }: Policy): number {
  if (ttl === undefined) throw new RangeError("a ttl is needed, for the cache or for the call");
  return ttl;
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

function addTags(more: string[], name: string, base: readonly string[], prefix: Key): string[] {
  if (!Array.isArray(more)) refuse(name, "an array of strings", more);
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

function isCodec(given: Codec<unknown>): boolean {
  return isFunction(given.encode) && isFunction(given.decode);
}

function isWhenShed(given: unknown): boolean {
  return given === "throw" || isFunction(given);
}

function guard(given: Guard | null): Guard | null {
  if (!given) return null;
  checkKey(given.filter, "guard.filter");
  if (given.item === undefined) refuse("guard.item", "an item or a function", given.item);
  if (given.source) checkRebuild(given.source.scan, given.source);
  return given;
}
