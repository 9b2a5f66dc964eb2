import { show } from "../key.js";
import { pairsOf, type Loader, type ManyLoader, type Rows } from "../loader.js";
import type { Query } from "./run-loader.js";

export function queryOne(loader: Loader<unknown>): Query {
  return {
    isBatch: false,
    run: ([load], signal) => loader({ signal, floor: load?.floor ?? null }),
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
      return loader(keys, { signal, floors });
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
