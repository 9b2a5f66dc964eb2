import { setImmediate } from "node:timers/promises";
import type { Command } from "../clients/adapter.js";
import { slotOf } from "../clients/slot.js";
import { readsText, REPLACEMENT, type Stored } from "../codec.js";
import type { Context } from "../context.js";
import { ms } from "../duration.js";
import { replyCode } from "../errors.js";
import { idOf, itemArgument, type Key } from "../key.js";
import type { Policy } from "../options.js";
import type { Queueing } from "../server/wait-pool.js";
import { MAX_LAG_MS } from "./lock.js";

export interface Answer {
  /** `miss` with no token grants a direct load. */
  readonly status: "hit" | "stale" | "absent" | "miss" | "busy" | "shed";
  readonly stored: Stored | null;
  /** What `WITHTTL` appends. */
  readonly ms: number;
  readonly token?: string;
  readonly floor?: bigint | null;
  /** Set on `busy` when the server has held the read for its whole wait. */
  readonly parked?: boolean;
  /** Whether it is another loader's row, which was not stored. */
  readonly isHandedOver?: boolean;
}

/** What one read says on behalf of its callers. */
export interface Read {
  readonly batch: string | undefined;
  /** The age of their newest view. */
  readonly lag: number;
  /** Whether their line has a load running. */
  readonly isLoading: () => boolean;
}

/** Asks for one key on behalf of all the callers in its line. */
export interface Reader {
  /** Equal for readers whose answers are interchangeable. */
  readonly id: string;
  readonly key: Key;
  readonly isDirect: boolean;
  read(read: Read): Promise<Answer>;
  /** Reads with `WAIT`, or gives undefined if that cannot be done now. It never rejects. */
  wait(read: Read, ms: number, queue: Queueing, signal: AbortSignal): Promise<Answer | undefined>;
}

type Reply = [status: unknown, value: Stored | null, token: Key | null, ...rest: unknown[]];

export const MISS: Answer = { status: "miss", stored: null, ms: 0 };
const BUSY: Answer = { status: "busy", stored: null, ms: 0 };
const ABSENT: Answer = { status: "absent", stored: null, ms: 0 };

/** Sends locking reads. */
export class ServerReader implements Reader {
  readonly id: string;
  readonly key: Key;
  readonly isDirect = false;
  readonly #context: Context;
  readonly #name: Key;
  readonly #command: Command;
  /** Set if the filter is in another slot than the key, and so must be asked separately. */
  readonly #check: Command | undefined;
  readonly #mayHaveValue: boolean;
  readonly #asText: boolean;

  constructor(context: Context, key: Key, { stale, early, guard, codec }: Policy) {
    const { server } = context;
    const name = server.name(key);
    this.key = key;
    this.#context = context;
    this.#name = name;
    this.#mayHaveValue = stale > 0 || early > 0;
    this.#asText = readsText(codec) && !this.#mayHaveValue;
    this.#command = [stale ? "cache.logicalget" : "cache.getlock", name];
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
    const isPlain = !guard && !this.#mayHaveValue;
    this.id = isPlain ? ` ${idOf(key)}` : JSON.stringify([this.#command, this.#check]);
  }

  async read(read: Read): Promise<Answer> {
    const { server, lifetime, missRate } = this.#context;
    if (lifetime.isCrowded) server.adapter.pipeline();
    const began = performance.now();
    missRate.readBegan(began);
    let failed = false;
    try {
      if (this.#check && (await this.#isRejected(this.#check))) return ABSENT;
      const command = this.#build(read);
      if (this.#asText) {
        const answer = this.#parse(await server.adapter.sendForText(command));
        // Only the bytes tell whether such a value is UTF-8. No token has come with it.
        if (typeof answer.stored !== "string" || !answer.stored.includes(REPLACEMENT))
          return answer;
      }
      return this.#parse(await server.adapter.send(command));
    } catch (error) {
      failed = true;
      if (replyCode(error) === "TRYAGAIN") return BUSY; // The key's slot is moving.
      throw await server.explain(this.#name, error);
    } finally {
      missRate.readEnded(began, failed);
    }
  }

  async wait(read: Read, time: number, queueing: Queueing, signal: AbortSignal) {
    const { server, reporter, maxWaitConnections } = this.#context;
    try {
      const waited = await server.waitPool.send({
        key: this.#name,
        ms: time,
        command: (allowed) => [...this.#build(read), "WAIT", ms(allowed)],
        maxConnections: maxWaitConnections,
        queueing,
        signal,
      });
      if (!waited) return undefined;
      const answer = this.#parse(waited.reply);
      const isHandedOver = answer.ms === 0 && ["hit", "absent"].includes(answer.status);
      return { ...answer, parked: !waited.early, isHandedOver };
    } catch (error) {
      if (!signal.aborted) reporter.log("could not wait in the server", this.key, error);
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

  #build({ batch, lag }: Read): Command {
    const command: Command = [...this.#command, "WITHTTL", "WITHVERSION"];
    if (batch) command.push("BATCH", batch);
    if (lag >= 1) command.push("LAG", ms(Math.min(Math.floor(lag), MAX_LAG_MS)));
    return command;
  }

  #parse(reply: unknown): Answer {
    const [word, stored, token, time, version] = reply as Reply;
    const status = String(word) as Answer["status"];
    const ms = Number(time);
    if (token && status === "miss" && ms > 0) this.#context.server.lockTime = ms;
    if (!token) return { status, stored, ms };
    const floor = version ? BigInt(String(version)) : null;
    // The clients write a command much faster if it has only strings.
    return { status, stored, ms, token: String(token), floor };
  }
}

/** Stands in for the server: it grants one load of the key at a time, with no token. */
export class DirectReader implements Reader {
  readonly id: string;
  readonly key: Key;
  readonly isDirect = true;

  /** Only callers of one `kind` share a load. */
  constructor(key: Key, kind: string) {
    this.id = `direct ${kind} ${idOf(key)}`;
    this.key = key;
  }

  async read({ isLoading }: Read): Promise<Answer> {
    await setImmediate(); // Lets the other callers that have just been turned away join the line.
    return isLoading() ? BUSY : MISS;
  }

  async wait(): Promise<undefined> {
    return undefined;
  }
}
