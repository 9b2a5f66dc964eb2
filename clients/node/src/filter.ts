import { ignore, type Command } from "./clients/adapter.js";
import type { Context } from "./context.js";
import { checkKey, itemArgument, type Item, type Key } from "./key.js";
import type { FilterSize, Items, RetryOptions } from "./options.js";
import { checkRebuild } from "./policy.js";
import { abortable } from "./signals.js";

const ITEMS_PER_COMMAND = 1000;

export interface RebuildOptions extends FilterSize {
  signal?: AbortSignal | undefined;
}

/** A Bloom filter of the rows that exist, for the `guard` option. */
export class Filter {
  readonly #context: Context;
  readonly #name: Key;

  /** @internal */
  constructor(context: Context, name: Key) {
    checkKey(name, "a filter's name");
    this.#context = context;
    this.#name = context.server.name(name);
  }

  /**
   * Adds an item, or an array of them. Call it after the row's transaction commits. If it rejects,
   * call it again or delete the filter, or the row will be reported absent.
   */
  async add(items: Item | readonly Item[], options: RetryOptions = {}): Promise<void> {
    const { lifetime } = this.#context;
    lifetime.check(options.signal);
    const all = (Array.isArray(items) ? items : [items]).map(itemArgument);
    await lifetime.track(this.#addAll(all, options));
  }

  /**
   * Replaces the filter with one of the items that `scan` gives. The old one guards until then.
   * `scan` is a function because the query must start after the rebuild has: it then misses no row.
   */
  async rebuild(scan: () => Items | PromiseLike<Items>, options: RebuildOptions): Promise<void> {
    checkRebuild(scan, options);
    const { server, lifetime } = this.#context;
    const { capacity, errorRate = 0.01 } = options;
    const step = (...words: Key[]): Promise<unknown> =>
      server.send(["CACHE.BFREBUILD", this.#name, ...words]);

    const rebuild = async (signal: AbortSignal): Promise<void> => {
      const token = (await step("BEGIN", `${errorRate}`, `${capacity}`)) as Buffer;
      try {
        const copy = async (): Promise<void> => this.#addAll(await scan(), { signal });
        await abortable(copy(), signal);
        await step("COMMIT", token);
      } catch (error) {
        await step("ABORT", token).catch(ignore);
        throw error;
      }
    };
    await lifetime.run(options.signal, (task) => lifetime.track(rebuild(task.signal)));
  }

  async #addAll(items: Items, options: RetryOptions): Promise<void> {
    let chunk: Key[] = [];
    for await (const item of items) {
      options.signal?.throwIfAborted();
      if (chunk.push(itemArgument(item)) < ITEMS_PER_COMMAND) continue;
      await this.#addChunk(chunk, options);
      chunk = [];
    }
    if (chunk.length > 0) await this.#addChunk(chunk, options);
  }

  async #addChunk(items: Key[], options: RetryOptions): Promise<void> {
    const command: Command = ["CACHE.BFMADD", this.#name, ...items];
    const flags = (await this.#context.server.sendUntilConfirmed(command, options)) as unknown[];
    const refusal = flags.find((flag) => flag instanceof Error);
    if (refusal) throw refusal;
  }
}
