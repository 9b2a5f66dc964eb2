import { show, type Key } from "../key.js";
import type { Task } from "../lifetime.js";
import { pairsOf, type LoadContext, type Loader, type ManyLoader, type Rows } from "../loader.js";

type Wanted = readonly { key: Key; floor: bigint | null }[];

/** The application's loader. That of a batch comes with all the keys that were asked for. */
export type Query =
  | { readonly loader: Loader<unknown>; readonly batch?: undefined }
  | { readonly loader: ManyLoader<unknown>; readonly batch: ReadonlySet<string> };

/** A getter in an object literal would keep each call alive until a full garbage collection. */
class LazyContext implements LoadContext {
  static readonly #SIGNAL = {
    enumerable: true,
    get(this: LazyContext) {
      return this.#task.signal;
    },
  };
  declare readonly signal: AbortSignal;
  readonly floor: bigint | null;
  readonly #task: Task;

  constructor(floor: bigint | null, task: Task) {
    this.floor = floor;
    this.#task = task;
    Object.defineProperty(this, "signal", LazyContext.#SIGNAL);
  }
}

export function runQuery({ loader, batch }: Query, wanted: Wanted, task: Task): unknown {
  if (!batch) return loader(new LazyContext(wanted[0]?.floor ?? null, task));
  const floors = new Map<string, bigint>();
  for (const { key, floor } of wanted) if (floor !== null) floors.set(`${key}`, floor);
  const keys = wanted.map(({ key }) => `${key}`);
  return loader(keys, { signal: task.signal, floors });
}

/** Gives a result for each key. It throws if what the loader gave has the wrong shape. */
export function splitResult({ batch }: Query, wanted: Wanted, result: unknown): unknown[] {
  if (!batch) return [result];
  const rows = new Map(pairsOf(result as Rows<unknown>, "the result of fetchMany's loader"));
  // Rows under their ids instead of their keys would all be cached as missing.
  for (const key of rows.keys()) {
    if (batch.has(key)) continue;
    throw new TypeError(`the loader gave a row for ${show(key)}, which is not one of the keys`);
  }
  return wanted.map(({ key }) => rows.get(`${key}`));
}
