import { isUtf8 } from "node:buffer";
import { show } from "./key.js";

/** Turns values into stored bytes and back. Either method throws on what it cannot take. */
export interface Codec<T> {
  encode(value: T): string | Uint8Array;
  decode(stored: Buffer): T;
}

/** What Node decodes bad bytes to. Text without it was valid UTF-8. */
const REPLACEMENT = "\uFFFD";

/** Strings, stored as UTF-8. The default. */
export const text: Codec<string> = {
  encode(value) {
    if (typeof value === "string") return value;
    throw new TypeError(`the text codec takes a string, not ${show(value)}: try the json codec`);
  },
  decode(stored) {
    const decoded = stored.toString();
    if (!decoded.includes(REPLACEMENT) || isUtf8(stored)) return decoded;
    throw new TypeError("the stored value is not UTF-8");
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
  return codec.decode(readsText(codec) ? stored : Buffer.from(stored));
}

export function readsText(codec: Codec<unknown>): boolean {
  return codec === text || codec === json;
}

/** Decodes what a client has made a string of. It throws if only the bytes could tell. */
export function decodeText(codec: Codec<unknown>, stored: string): unknown {
  if (stored.includes(REPLACEMENT)) throw new TypeError("the stored value may not be UTF-8");
  if (codec === json) return JSON.parse(stored);
  return codec === text ? stored : codec.decode(Buffer.from(stored));
}
