import { inspect } from "node:util";

/** A key's name, without the client's `keyPrefix`. */
export type Key = string | Buffer;

export function checkKey(key: unknown, what = "a key"): asserts key is Key {
  if (typeof key !== "string" && !Buffer.isBuffer(key)) {
    throw new TypeError(`${what} must be a string or a Buffer, not ${show(key)}`);
  }
}

export function withPrefix(prefix: Key, key: Key): Key {
  if (typeof prefix === "string" && typeof key === "string") return prefix + key;
  return Buffer.concat([Buffer.from(prefix), Buffer.from(key)]);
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
