import { setImmediate } from "node:timers/promises";
import type { Command } from "../clients/adapter.js";
import { slotOf } from "../clients/slot.js";
import { ms } from "../duration.js";
import { replyCode } from "../errors.js";
import { itemArgument } from "../filter.js";
import type { Key } from "../key.js";
import type { Policy } from "../options.js";
import type { Queueing } from "../server/wait-pool.js";
import type { Context } from "./context.js";
import { Load } from "./load.js";
import { Lock } from "./lock.js";

export interface Answer {
  readonly status: "hit" | "stale" | "absent" | "miss" | "busy" | "shed";
  readonly bytes: Buffer | null;
  /** What `WITHTTL` appends. */
  readonly ms: number;
  /** Takes up the right to load, if the answer grants it. */
  readonly startLoad?: ((context: Context, maxLoad: number) => Load) | undefined;
  /** Set on `busy` when the server has held the read for its whole wait. */
  readonly parked?: boolean;
}

/** Asks for one key on behalf of all the callers in its line. */
export interface Reader {
  /** Equal for readers whose answers are interchangeable. */
  readonly id: string;
  /** `isLoading` tells whether this line has a load running. */
  read(batch: string | undefined, isLoading: () => boolean): Promise<Answer>;
  /** Reads with `WAIT`, or gives undefined if that cannot be done now. It never rejects. */
  wait(
    batch: string | undefined,
    time: number,
    queueing: Queueing,
    signal: AbortSignal,
  ): Promise<Answer | undefined>;
}

type Reply = [status: unknown, value: Buffer | null, token: Buffer | null, ...rest: unknown[]];

const BUSY: Answer = { status: "busy", bytes: null, ms: 0 };
const ABSENT: Answer = { status: "absent", bytes: null, ms: 0 };

/** Sends locking reads. */
export class ServerReader implements Reader {
  readonly id: string;
  readonly #context: Context;
  readonly #key: Key;
  readonly #name: Key;
  readonly #command: Command;
  /** Set if the filter is in another slot than the key, and so must be asked separately. */
  readonly #check: Command | undefined;
  readonly #mayHaveValue: boolean;

  constructor(context: Context, key: Key, { stale, early, guard }: Policy) {
    const { server } = context;
    const name = server.name(key);
    this.#context = context;
    this.#key = key;
    this.#name = name;
    this.#mayHaveValue = stale > 0 || early > 0;
    this.#command = [stale ? "CACHE.LOGICALGET" : "CACHE.GETLOCK", name];
    if (guard) {
      const filter = server.name(guard.filter);
      const item = itemArgument(
        typeof guard.item === "function" ? guard.item(`${key}`) : guard.item,
      );
      if (server.adapter.isCluster && slotOf(filter) !== slotOf(name)) {
        this.#check = ["CACHE.BFCHECK", filter, item];
      } else {
        this.#command = ["CACHE.BLOOMGET", name, filter, item, ...(stale ? ["LOGICAL"] : [])];
      }
    }
    if (early) this.#command.push("EARLY", ms(early));
    this.id = JSON.stringify([this.#command, this.#check]);
  }

  async read(batch: string | undefined): Promise<Answer> {
    try {
      if (this.#check && (await this.#isRejected(this.#check))) return ABSENT;
      return this.#parse(await this.#context.server.send(this.#build(batch)));
    } catch (error) {
      if (replyCode(error) === "TRYAGAIN") return BUSY; // The key's slot is moving.
      throw error;
    }
  }

  async wait(
    batch: string | undefined,
    time: number,
    queueing: Queueing,
    signal: AbortSignal,
  ): Promise<Answer | undefined> {
    const { server, reporter, maxWaitConnections } = this.#context;
    try {
      const waited = await server.waitPool.send({
        key: this.#name,
        ms: time,
        command: (allowed) => [...this.#build(batch), "WAIT", ms(allowed)],
        maxConnections: maxWaitConnections,
        queueing,
        signal,
      });
      return waited && { ...this.#parse(waited.reply), parked: !waited.early };
    } catch (error) {
      if (!signal.aborted) reporter.log("could not wait in the server", this.#key, error);
      return undefined;
    }
  }

  /** As with `CACHE.BLOOMGET`, the filter has no say over a key that has a value to serve. */
  async #isRejected(check: Command): Promise<boolean> {
    const { server } = this.#context;
    const [passes] = (await server.send(check)) as unknown[];
    if (Number(passes) === 1) return false;
    if (!this.#mayHaveValue) return true;
    const [, value] = (await server.send(["CACHE.GET", this.#name])) as unknown[];
    return value === null;
  }

  #build(batch: string | undefined): Command {
    return [...this.#command, "WITHTTL", "WITHVERSION", ...(batch ? ["BATCH", batch] : [])];
  }

  #parse(reply: unknown): Answer {
    const [word, bytes, token, time, version] = reply as Reply;
    const status = String(word) as Answer["status"];
    const answer = { status, bytes, ms: Number(time) };
    if (!token) return answer;
    if (status === "miss" && answer.ms > 0) this.#context.server.lockTime = answer.ms;
    const floor = version ? BigInt(String(version)) : null;
    const startLoad = (context: Context, maxLoad: number): Load =>
      new Load(this.#key, floor, new Lock(context, this.#key, token, maxLoad));
    return { ...answer, startLoad };
  }
}

/** Stands in for the server while Redis fails: it grants one load of the key at a time. */
export class DirectReader implements Reader {
  readonly id: string;
  readonly #key: Key;

  /**
   * `depth` is how many direct loads the caller is inside. It shares only with callers as deep,
   * since another might be waiting for a slot that those loads hold.
   */
  constructor(key: Key, depth: number) {
    this.id = `direct ${depth} ${JSON.stringify(key)}`;
    this.#key = key;
  }

  async read(_batch: unknown, isLoading: () => boolean): Promise<Answer> {
    await setImmediate(); // Lets the callers that the same failure has turned away join the line.
    if (isLoading()) return BUSY;
    const startLoad = (): Load => new Load(this.#key, null, undefined);
    return { status: "miss", bytes: null, ms: 0, startLoad };
  }

  async wait(): Promise<undefined> {
    return undefined;
  }
}
