// A value that JSON holds exactly is stored as plain JSON, which every language reads. Any other is
// stored as Node's structured clone, in base64 after a prefix that no JSON parser accepts.
//
// A clone loses an object's class, but keeps its identity. So the value is cloned together with a
// list of its instances, which are given their classes back when it is read.

import { types } from "node:util";
import { deserialize, serialize } from "node:v8";
import { textCodec, type Codec } from "./codec.js";
import { refuse } from "./key.js";

export type Class = abstract new (...args: never[]) => unknown;

type Instance = [instance: object, className: string];
type Prototypes = ReadonlyMap<string, object | null>;

const CLONE = "v8:";
/** Anything deeper is cloned, since it may be a cycle. */
const PLAIN_DEPTH = 200;
const HIDES_STATE = /\bthis\.#|\{ \[native code\] \}$/;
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
    (value) => (isPlain(value, 0) ? JSON.stringify(value) : clone(value, prototypes)),
    (stored) => (stored.startsWith(CLONE) ? revive(stored, prototypes) : JSON.parse(stored)),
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

function clone(root: unknown, prototypes: Prototypes): string {
  const instances: Instance[] = [];
  const seen = new Set<object>();
  const check = (value: unknown, path: string): void => {
    if (typeof value === "function" || typeof value === "symbol") lose(path, `a ${typeof value}`);
    if (typeof value !== "object" || value === null || seen.has(value)) return;
    seen.add(value);
    if (!builtInName(value)) instances.push([value, className(value, path, prototypes)]);
    if (types.isTypedArray(value)) return;
    if (types.isMap(value) || types.isSet(value)) check([...value], `[...${path}]`);
    const hasFields = Array.isArray(value) || !isOpaque(value);
    for (const key of Reflect.ownKeys(value)) {
      if (key === (Array.isArray(value) ? "length" : types.isRegExp(value) && "lastIndex"))
        continue;
      const field = `${path}.${String(key)}`;
      const isKept = hasFields && Object.prototype.propertyIsEnumerable.call(value, key);
      if (!isKept || typeof key === "symbol") lose(field, "a hidden property");
      check(Reflect.get(value, key), field);
    }
  };
  check(root, "value");
  return CLONE + serialize([root, instances]).toString("base64");
}

/** Whether a clone takes only its contents, and no property. */
function isOpaque(value: object): boolean {
  return types.isDate(value) || types.isRegExp(value) || types.isMap(value) || types.isSet(value);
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

function revive(stored: string, prototypes: Prototypes): unknown {
  const cloned = Buffer.from(stored.slice(CLONE.length), "base64");
  const pair = deserialize(cloned) as [unknown, Instance[]];
  if (!(pair instanceof Array)) adopt(pair, new Set());
  const [value, instances] = pair;
  for (const [instance, name] of instances) {
    const prototype = prototypes.get(name);
    if (prototype === undefined) throw new TypeError(`the codec was not given the class ${name}`);
    Object.setPrototypeOf(instance, prototype);
  }
  return value;
}

/** Under Jest, gives a clone the application's built-in classes, so that `instanceof` holds. */
function adopt(value: unknown, seen: Set<unknown>): void {
  if (typeof value !== "object" || value === null || types.isTypedArray(value)) return;
  if (seen.has(value)) return;
  seen.add(value);
  Object.setPrototypeOf(value, Reflect.get(globalThis, `${builtInName(value)}`).prototype);
  const contents = types.isMap(value) || types.isSet(value) ? [...value] : Object.values(value);
  for (const each of contents) adopt(each, seen);
}
