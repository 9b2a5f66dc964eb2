import { show } from "../key.js";
import { pairsOf, type LoadContext, type Loader, type ManyLoader, type Rows } from "../loader.js";
import type { Load } from "./load.js";

/** The application's loader, for one key or many. */
export interface Query {
  /** Whether it takes many keys, so that their locks are one batch. */
  readonly isBatch: boolean;
  /** A signal is costly to make, so `signal` is called only if the loader asks for it. */
  run(loads: Load[], signal: () => AbortSignal): unknown;
  /** Gives a result for each load. It throws if what `run` returned has the wrong shape. */
  split(result: unknown, loads: Load[]): unknown[];
}

/** A getter in an object literal would keep each call alive until a full garbage collection. */
class LazyContext implements LoadContext {
  static readonly #SIGNAL = {
    enumerable: true,
    get(this: LazyContext) {
      return this.#signal();
    },
  };
  declare readonly signal: AbortSignal;
  readonly floor: bigint | null;
  readonly #signal: () => AbortSignal;

  constructor(floor: bigint | null, signal: () => AbortSignal) {
    this.floor = floor;
    this.#signal = signal;
    Object.defineProperty(this, "signal", LazyContext.#SIGNAL);
  }
}

export function queryOne(loader: Loader<unknown>): Query {
  return {
    isBatch: false,
    run: (loads, signal) => loader(new LazyContext(loads[0]?.floor ?? null, signal)),
    split: (result) => [result],
  };
}

export function queryMany(loader: ManyLoader<unknown>, asked: ReadonlySet<string>): Query {
  return {
    isBatch: true,
    run(loads, signal) {
      const floors = new Map<string, bigint>();
      for (const { key, floor } of loads) if (floor !== null) floors.set(`${key}`, floor);
      const keys = loads.map(({ key }) => `${key}`);
      return loader(keys, { signal: signal(), floors });
    },
    split(result, loads) {
      const rows = new Map(pairsOf(result as Rows<unknown>, "the result of fetchMany's loader"));
      // Rows under their ids instead of their keys would all be cached as missing.
      for (const key of rows.keys()) {
        if (asked.has(key)) continue;
        throw new TypeError(`the loader gave a row for ${show(key)}, which is not one of the keys`);
      }
      return loads.map(({ key }) => rows.get(`${key}`));
    },
  };
}
