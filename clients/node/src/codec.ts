import { isUtf8 } from "node:buffer";
import { show } from "./key.js";

/** Turns values into stored bytes and back. Either method throws on what it cannot take. */
export interface Codec<T> {
  encode(value: T): string | Uint8Array;
  decode(stored: Buffer): T;
}

/** Strings, stored as UTF-8. The default. */
export const text: Codec<string> = {
  encode(value) {
    if (typeof value === "string") return value;
    throw new TypeError(`the text codec takes a string, not ${show(value)}: try the json codec`);
  },
  decode(stored) {
    if (!isUtf8(stored)) throw new TypeError("the stored value is not UTF-8");
    return stored.toString();
  },
};

/** Buffers, stored as they are. */
export const bytes: Codec<Buffer> = {
  encode(value) {
    if (value instanceof Uint8Array) return value;
    throw new TypeError(`the bytes codec takes a Buffer, not ${show(value)}`);
  },
  decode: (stored) => stored,
};

/** Whatever `JSON.stringify` takes, stored as plain JSON that any language can read. */
export const json: Codec<unknown> = {
  encode(value) {
    const encoded: string | undefined = JSON.stringify(value);
    if (encoded === undefined) throw new TypeError(`the json codec cannot take ${show(value)}`);
    return encoded;
  },
  decode: (stored): unknown => JSON.parse(text.decode(stored)),
};

/** Gives bytes that the application has no reference to, or null for "no such row". */
export function encode(codec: Codec<unknown>, value: unknown): Buffer | null {
  if (value === null || value === undefined) return null;
  const encoded = codec.encode(value);
  if (typeof encoded === "string" || encoded instanceof Uint8Array) return Buffer.from(encoded);
  throw new TypeError(`a codec's encode must return a string or a Buffer, not ${show(encoded)}`);
}

/** Decodes a copy, so that callers who were given the same bytes share no mutable object. */
export function decodeShared(codec: Codec<unknown>, stored: Buffer | null): unknown {
  if (stored === null) return null;
  return codec.decode(codec === text || codec === json ? stored : Buffer.from(stored));
}
