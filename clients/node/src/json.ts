// A value that JSON holds exactly is stored as plain JSON, which every language reads. Any other is
// stored as JSON that names each part's type, after a prefix that no JSON parser accepts.
//
// The packages for this all change some values silently. Of the closest, devalue is no CommonJS
// module, and seroval refuses entities that refer to each other. The audit compares bytes, and those
// of `v8.serialize` depend on how the engine happens to hold a number, a string or an array.

import { types } from "node:util";
import { textCodec, type Codec } from "./codec.js";
import { refuse } from "./key.js";

export type Class = abstract new (...args: never[]) => unknown;

type Prototypes = ReadonlyMap<string, object | null>;
type Packed = string | number | boolean | null | Typed;
/** `contents` is what a built-in type holds apart from its fields. */
type Typed = [type: string, contents: Packed[], fields?: [string, Packed][], className?: string];

const TYPED = "js:";
/** Anything deeper may be a cycle. */
const PLAIN_DEPTH = 200;
/** For an older target, compilers turn a #private field into calls of a helper. */
const HIDES_STATE = /\bthis\.#|_class_?private_?field|__privateAdd\(|\{ \[native code\] \}$/i;
const FIELD = { writable: true, enumerable: true, configurable: true };
const BUILT_IN = /^(Object|Array|Date|RegExp|Map|Set|Buffer|(Big)?(Int|Uint|Float)\d+\w*Array)$/;

/** The `json` codec, for values that also hold instances of these classes, such as entities. */
export function jsonWith(...classes: Class[]): Codec<unknown> {
  const prototypes = new Map<string, object | null>([["", null]]);
  for (const type of classes) {
    if (typeof type !== "function" || !type.prototype) refuse("a class", "a class", type);
    if (prototypes.has(type.name) && prototypes.get(type.name) !== type.prototype) {
      refuse("each class", "named, and unlike the others", type);
    }
    for (let base = type; base?.prototype; base = Object.getPrototypeOf(base)) {
      if (HIDES_STATE.test(`${base}`) && !BUILT_IN.test(base.name)) {
        refuse("a class", "one with no #private or built-in state", type);
      }
    }
    prototypes.set(type.name, type.prototype);
  }
  return textCodec(
    (value) =>
      isPlain(value, 0) ? JSON.stringify(value) : TYPED + JSON.stringify(pack(value, prototypes)),
    (stored) =>
      stored.startsWith(TYPED)
        ? unpack(JSON.parse(stored.slice(TYPED.length)), prototypes, [])
        : JSON.parse(stored),
  );
}

/** Plain objects, arrays, primitives, `Date`, `Map`, `Set`, `RegExp`, Buffers and typed arrays. */
export const json: Codec<unknown> = jsonWith();

function isPlain(value: unknown, depth: number): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== "object") return typeof value === "string" || typeof value === "boolean";
  if (value === null) return true;
  const isArray = Array.isArray(value);
  if (depth > PLAIN_DEPTH || builtInName(value) !== (isArray ? "Array" : "Object")) return false;
  const fields = isArray ? value : Object.values(value);
  if (Object.getOwnPropertyNames(value).length !== fields.length + Number(isArray)) return false;
  if (Object.getOwnPropertySymbols(value).length > 0) return false;
  for (const field of fields) if (!isPlain(field, depth + 1)) return false;
  return true;
}

/** It goes by name, since Jest gives the application other built-in classes than Node's own. */
function builtInName(value: object): string | undefined {
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Object.prototype) return "Object";
  if (prototype === Array.prototype) return "Array";
  const type = prototype?.constructor;
  if (type?.prototype !== prototype || !BUILT_IN.test(type.name)) return undefined;
  return type === Buffer || `${type}`.endsWith("{ [native code] }") ? type.name : undefined;
}

function pack(root: unknown, prototypes: Prototypes): Packed {
  const seen = new Map<object, number>();
  const visit = (value: unknown, path: string): Packed => {
    if (typeof value === "function" || typeof value === "symbol") lose(path, `a ${typeof value}`);
    if (value === undefined) return ["undefined", []];
    if (typeof value === "bigint") return ["bigint", [`${value}`]];
    if (typeof value !== "object" || value === null) {
      if (isPlain(value, 0)) return value as Packed;
      return ["number", [Object.is(value, -0) ? "-0" : `${value}`]];
    }
    if (seen.has(value)) return ["seen", [seen.get(value) as number]];
    seen.set(value, seen.size);
    const [type, held] = contentsOf(value);
    const name = builtInName(value) === type ? undefined : className(value, path, prototypes);
    const contents = held.map((each, index) => visit(each, `${path}[${index}]`));
    const keys = types.isTypedArray(value) ? [] : Reflect.ownKeys(value);
    const fields = keys.map((key): [string, Packed] => {
      const field = `${path}.${String(key)}`;
      const isBuiltIn = key === (type === "Array" ? "length" : type === "RegExp" && "lastIndex");
      const isShown = isBuiltIn || Object.prototype.propertyIsEnumerable.call(value, key);
      if (!isShown || typeof key === "symbol") lose(field, "a hidden property");
      return [key, visit(Reflect.get(value, key), field)];
    });
    return name === undefined ? [type, contents, fields] : [type, contents, fields, name];
  };
  return visit(root, "value");
}

function contentsOf(value: object): [type: string, contents: unknown[]] {
  if (types.isDate(value)) return ["Date", [Date.prototype.getTime.call(value)]];
  if (types.isRegExp(value)) return ["RegExp", [value.source, value.flags]];
  if (types.isMap(value)) return ["Map", [...Map.prototype.entries.call(value)].flat()];
  if (types.isSet(value)) return ["Set", [...Set.prototype.values.call(value)]];
  if (!types.isTypedArray(value)) return [Array.isArray(value) ? "Array" : "Object", []];
  const bytes = Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  const type = Buffer.isBuffer(value) ? "Buffer" : value[Symbol.toStringTag];
  return [type, [bytes.toString("base64")]];
}

function className(value: object, path: string, prototypes: Prototypes): string {
  const prototype = Object.getPrototypeOf(value);
  const name: string = prototype?.constructor?.name ?? "";
  if (prototypes.get(name) === prototype) return name;
  return lose(path, `an instance of ${name}: use the codec jsonWith(${name}), or a plain object`);
}

function lose(path: string, what: string): never {
  throw new TypeError(`the json codec cannot store ${path}, which is ${what}`);
}

function unpack(packed: Packed, prototypes: Prototypes, seen: unknown[]): unknown {
  if (!Array.isArray(packed)) return packed;
  const [type, contents, fields = [], name] = packed;
  if (type === "undefined") return undefined;
  if (type === "bigint") return BigInt(`${contents[0]}`);
  if (type === "number") return Number(contents[0]);
  if (type === "seen") return seen[Number(contents[0])];
  const visit = (each: Packed): unknown => unpack(each, prototypes, seen);
  const value = create(type, contents);
  seen.push(value); // Before its parts, which may refer to it.
  if (value instanceof Set) for (const each of contents) value.add(visit(each));
  for (let at = 0; value instanceof Map && at < contents.length; at += 2) {
    value.set(visit(contents[at] as Packed), visit(contents[at + 1] as Packed));
  }
  for (const [key, field] of fields) {
    // With no field of that name, the assignment would call an inherited setter.
    if (key in value && !Object.hasOwn(value, key)) Object.defineProperty(value, key, FIELD);
    (value as Record<string, unknown>)[key] = visit(field);
  }
  if (name === undefined) return value;
  const prototype = prototypes.get(name);
  if (prototype === undefined) throw new TypeError(`the codec was not given the class ${name}`);
  return Object.setPrototypeOf(value, prototype);
}

function create(type: string, [first, second]: Packed[]): object {
  if (!BUILT_IN.test(type)) throw new TypeError("the stored value has an unknown type");
  if (type === "Date") return new Date(typeof first === "number" ? first : NaN);
  if (type === "RegExp") return new RegExp(`${first}`, `${second}`);
  const Type = Reflect.get(globalThis, type);
  if (first === undefined || type === "Map" || type === "Set") return new Type();
  const bytes = Buffer.from(`${first}`, "base64");
  return type === "Buffer" ? bytes : new Type(new Uint8Array(bytes).buffer);
}
