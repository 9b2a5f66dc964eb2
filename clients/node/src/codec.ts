import { isUtf8 } from "node:buffer";
import type { Replies } from "./clients/adapter.js";
import { show } from "./key.js";

/** Turns values into stored bytes and back. Either method throws on what it cannot take. */
export interface Codec<T> {
  encode(value: T): string | Uint8Array;
  decode(stored: Buffer): T;
}

/** A value as Redis holds it. A string stands for its UTF-8. */
export type Stored = Buffer | string;

/** One of the library's own codecs, which can skip the bytes if the client has made a string. */
interface TextCodec {
  [PARSE]: (stored: string) => unknown;
}

const PARSE = Symbol("parse");
/** What Node decodes bad bytes to. Text without it was valid UTF-8. */
const REPLACEMENT = "\uFFFD";

export function textCodec<T>(encode: (value: T) => string, parse: (stored: string) => T): Codec<T> {
  const decode = (stored: Buffer): T => {
    const decoded = stored.toString();
    if (!decoded.includes(REPLACEMENT) || isUtf8(stored)) return parse(decoded);
    throw new TypeError("the stored value is not UTF-8");
  };
  // Not enumerable, so that a codec which is spread from this one has its own decode called.
  return Object.defineProperty({ encode, decode }, PARSE, { value: parse });
}

/** Strings, stored as UTF-8. The default. */
export const text: Codec<string> = textCodec(
  (value) => {
    if (typeof value === "string") return value;
    throw new TypeError(`the text codec takes a string, not ${show(value)}: try the json codec`);
  },
  (stored) => stored,
);

/** Buffers, stored as they are. */
export const bytes: Codec<Buffer> = {
  encode(value) {
    if (value instanceof Uint8Array) return value;
    throw new TypeError(`the bytes codec takes a Buffer, not ${show(value)}`);
  },
  decode: (stored) => stored,
};

/** The form in which a codec is best given what is stored. */
export function repliesFor(codec: Codec<unknown>): Replies {
  return PARSE in codec ? "text" : "bytes";
}

/** Whether the client may have made this string of bytes that are not UTF-8. */
export function isGarbled(reply: unknown): boolean {
  return typeof reply === "string" && reply.includes(REPLACEMENT);
}

/** Gives what the application cannot change afterwards, or null for "no such row". */
export function encode(codec: Codec<unknown>, value: unknown): Stored | null {
  if (value === null || value === undefined) return null;
  const encoded = codec.encode(value);
  if (encoded instanceof Uint8Array) return Buffer.from(encoded);
  if (typeof encoded !== "string") {
    throw new TypeError(`a codec's encode must return a string or a Buffer, not ${show(encoded)}`);
  }
  if (encoded.isWellFormed()) return encoded;
  throw new TypeError(`UTF-8 cannot hold half of a surrogate pair: ${show(encoded)}`);
}

/** Decodes a copy, so that callers who were given the same bytes share no mutable object. */
export function decode(codec: Codec<unknown>, stored: Stored | null): unknown {
  if (stored === null) return null;
  const parse = (codec as Partial<TextCodec>)[PARSE];
  if (!parse) return codec.decode(Buffer.from(stored)) ?? null;
  return (typeof stored === "string" ? parse(stored) : codec.decode(stored)) ?? null;
}
