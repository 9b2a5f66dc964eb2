export { Cache } from "./cache.js";
export type { RedisClient } from "./clients/adapter.js";
export { bytes, text, type Codec } from "./codec.js";
export type { Duration } from "./duration.js";
export { ClosedError, ModuleError, NotConfirmedError, ShedError } from "./errors.js";
export type { CacheEvent, Logger } from "./events.js";
export type { Filter, RebuildOptions } from "./filter.js";
export { json, jsonWith } from "./json.js";
export type { Item, Key } from "./key.js";
export {
  entry,
  uncached,
  type EntryOptions,
  type LoadContext,
  type Loaded,
  type Loader,
  type ManyLoadContext,
  type ManyLoader,
} from "./loader.js";
export type * from "./options.js";
export type { Queue, QueueOptions, Seed } from "./queue.js";
export { transaction, type TransactionOptions } from "./scope.js";
export type { Flush, Worker, WorkerOptions, Write } from "./worker.js";
