import { show, type Key } from "../key.js";
import type { Task } from "../lifetime.js";
import { pairsOf, type LoadContext, type Loader, type ManyLoader, type Rows } from "../loader.js";

type Wanted = readonly { key: Key; floor: bigint | null }[];

/** The application's loader, for one key or many. */
export interface Query {
  /** Whether it takes many keys, so that their locks are one batch. */
  readonly isBatch: boolean;
  run(wanted: Wanted, task: Task): unknown;
  /** Gives a result for each key. It throws if what `run` returned has the wrong shape. */
  split(result: unknown, wanted: Wanted): unknown[];
}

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

export function queryOne(loader: Loader<unknown>): Query {
  return {
    isBatch: false,
    run: (wanted, task) => loader(new LazyContext(wanted[0]?.floor ?? null, task)),
    split: (result) => [result],
  };
}

export function queryMany(loader: ManyLoader<unknown>, asked: ReadonlySet<string>): Query {
  return {
    isBatch: true,
    run(wanted, { signal }) {
      const floors = new Map<string, bigint>();
      for (const { key, floor } of wanted) if (floor !== null) floors.set(`${key}`, floor);
      const keys = wanted.map(({ key }) => `${key}`);
      return loader(keys, { signal, floors });
    },
    split(result, wanted) {
      const rows = new Map(pairsOf(result as Rows<unknown>, "the result of fetchMany's loader"));
      // Rows under their ids instead of their keys would all be cached as missing.
      for (const key of rows.keys()) {
        if (asked.has(key)) continue;
        throw new TypeError(`the loader gave a row for ${show(key)}, which is not one of the keys`);
      }
      return wanted.map(({ key }) => rows.get(`${key}`));
    },
  };
}
