import { isUtf8 } from "node:buffer";
import { inspect } from "node:util";

/** A key's name, without the client's `keyPrefix`. */
export type Key = string | Buffer;

/** What a filter holds for a row: usually its id. `42`, `42n` and `"42"` are the same item. */
export type Item = string | number | bigint | Buffer;

export function checkKey(key: unknown, what = "a key"): asserts key is Key {
  if (Buffer.isBuffer(key)) return;
  if (typeof key !== "string") refuse(what, "a string or a Buffer", key);
  // UTF-8 writes every such half alike, so different keys would be one.
  if (!key.isWellFormed()) refuse(what, "text with no half of a surrogate pair", key);
}

export function itemArgument(item: unknown): Key {
  if (typeof item === "string" || Buffer.isBuffer(item)) return item;
  if (typeof item === "bigint" || Number.isSafeInteger(item)) return String(item);
  return refuse("a filter's item", "a string, a Buffer or an exact integer", item);
}

export function withPrefix(prefix: Key, key: Key): Key {
  if (typeof prefix === "string" && typeof key === "string") return prefix + key;
  return Buffer.concat([Buffer.from(prefix), Buffer.from(key)]);
}

/** A string that is equal for keys with the same bytes, and for no others. */
export function idOf(key: Key): string {
  if (typeof key === "string") return key;
  return isUtf8(key) ? key.toString() : `\uD800${key.toString("latin1")}`;
}

/** Quotes a value for a message, on one short line. */
export function show(value: unknown): string {
  return inspect(value, {
    depth: 0,
    breakLength: Infinity,
    maxStringLength: 200,
    maxArrayLength: 5,
  });
}

export function isFunction(value: unknown): boolean {
  return typeof value === "function";
}

export function refuse(name: string, expected: string, given: unknown): never {
  throw new TypeError(`${name} must be ${expected}, not ${show(given)}`);
}
