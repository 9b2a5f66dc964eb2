import type { Command, Replies } from "../clients/adapter.js";
import { slotOf } from "../clients/slot.js";
import { isGarbled, repliesFor, type Stored } from "../codec.js";
import type { Context } from "../context.js";
import { ms, SHORT } from "../duration.js";
import { replyCode } from "../errors.js";
import { idOf, itemArgument, type Key } from "../key.js";
import type { Policy } from "../policy.js";
import type { Wait } from "../server/wait-pool.js";

/** The oldest view that the server can judge. */
export const MAX_LAG_MS = SHORT.most;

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
  /** The command that it has called for, which all who shared it await. */
  followUp?: Promise<unknown>;
}

/** What one read says on behalf of its callers. */
export interface Read {
  readonly sent: number;
  readonly batch: string | undefined;
  /** The age of their newest view. */
  readonly lag: number;
}

type Reply = [status: unknown, value: Stored | null, token: Key | null, ...rest: unknown[]];

/** An answer that did not come from the server. */
export function bare(status: Answer["status"]): Answer {
  return { status, stored: null, ms: 0 };
}

/** Sends one key's locking reads. */
export class Reader {
  /** Equal for readers whose answers are interchangeable. */
  readonly id: string;
  readonly key: Key;
  /** The key with its prefix. */
  readonly name: Key;
  readonly #context: Context;
  readonly #command: Command;
  /** Set if the filter is in another slot than the key, and so must be asked separately. */
  readonly #check: Command | undefined;
  readonly #mayHaveValue: boolean;
  readonly #replies: Replies;

  constructor(context: Context, key: Key, { stale, early, guard, codec }: Policy) {
    const { server } = context;
    const name = server.name(key);
    this.key = key;
    this.name = name;
    this.#context = context;
    this.#mayHaveValue = stale > 0 || early > 0;
    this.#replies = this.#mayHaveValue ? "bytes" : repliesFor(codec);
    this.#command = [stale ? "cache.logicalget" : "cache.getlock", name, "WITHTTL", "WITHVERSION"];
    if (guard) {
      const filter = server.name(guard.filter);
      const item = typeof guard.item === "function" ? guard.item(`${key}`) : guard.item;
      const asked = [filter, itemArgument(item)] as const;
      if (server.adapter.isCluster && slotOf(filter) !== slotOf(name)) {
        this.#check = ["CACHE.BFCHECK", ...asked];
      } else {
        this.#command.splice(0, 2, "CACHE.BLOOMGET", name, ...asked, ...(stale ? ["LOGICAL"] : []));
      }
    }
    if (early) this.#command.push("EARLY", ms(early));
    const isPlain = !guard && !this.#mayHaveValue;
    this.id = isPlain ? ` ${idOf(key)}` : JSON.stringify([this.#command, this.#check]);
  }

  async read(read: Read): Promise<Answer> {
    const { server, lifetime, missRate } = this.#context;
    if (lifetime.isCrowded) server.adapter.pipeline();
    missRate.readBegan(read.sent);
    let failed = false;
    try {
      if (this.#check && (await this.#isRejected(this.#check))) return bare("absent");
      const command = this.#build(read);
      const answer = this.#parse(await server.adapter.send(command, this.#replies));
      // Only the bytes tell whether such a value is UTF-8. No token has come with it.
      return isGarbled(answer.stored) ? this.#parse(await server.send(command)) : answer;
    } catch (error) {
      failed = true;
      if (replyCode(error) === "TRYAGAIN") return bare("busy"); // The key's slot is moving.
      throw error;
    } finally {
      missRate.readEnded(read.sent, failed);
    }
  }

  /** Reads with `WAIT`, or gives undefined if that cannot be done now. It never rejects. */
  async wait(read: Read, wait: Wait): Promise<Answer | undefined> {
    const { waitPool, reporter } = this.#context;
    try {
      const waited = await waitPool.send(this.#build(read), wait);
      if (!waited) return undefined;
      const answer = this.#parse(waited.reply);
      const isHandedOver = answer.ms === 0 && ["hit", "absent"].includes(answer.status);
      return { ...answer, parked: waited.parked, isHandedOver };
    } catch (error) {
      if (!wait.signal.aborted) reporter.log("could not wait in the server", this.key, error);
      return undefined;
    }
  }

  /** As with `CACHE.BLOOMGET`, the filter has no say over a key that has a value to serve. */
  async #isRejected(check: Command): Promise<boolean> {
    const { server } = this.#context;
    const [passes] = (await server.send(check)) as unknown[];
    if (Number(passes) === 1) return false;
    if (!this.#mayHaveValue) return true;
    const [, value] = (await server.send(["CACHE.GET", this.name])) as unknown[];
    return value === null;
  }

  #build({ batch, lag }: Read): Command {
    const command = this.#command.slice() as Command;
    if (batch) command.push("BATCH", batch);
    if (lag >= 1) command.push("LAG", ms(Math.min(Math.floor(lag), MAX_LAG_MS)));
    return command;
  }

  #parse(reply: unknown): Answer {
    const [word, stored, token, time, version] = reply as Reply;
    const status = String(word) as Answer["status"];
    const ms = Number(time);
    if (!token) return { status, stored, ms };
    if (status === "miss" && ms > 0) this.#context.server.lockMs = ms;
    const floor = version ? BigInt(String(version)) : null;
    // The clients write a command much faster if it has only strings.
    return { status, stored, ms, token: String(token), floor };
  }
}
