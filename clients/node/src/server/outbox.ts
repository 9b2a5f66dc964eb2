import type { Command } from "../clients/adapter.js";
import { isRedisFailure, mayRetry, notConfirmed } from "../errors.js";
import type { Reporter } from "../events.js";
import type { Key } from "../key.js";
import { backOff, before, TIMED_OUT, withResolvers, type Resolvers } from "../signals.js";
import { invalidation, merge, targetOf, type Change } from "./change.js";

/** The most keys and tags that are unsent, and the most that are unconfirmed. */
const CAPACITY = 200_000;
const RESENDS_AT_A_TIME = 1000;
const LONGEST_PAUSE_MS = 250;
const CONFIRM_EVERY_MS = 1000;
const DRAIN_MS = 3000;

/** What the outbox needs of its server. */
interface Sender {
  readonly adapter: { pipeline(): void; readonly isReconnecting: boolean };
  send(command: Command, once?: boolean): Promise<unknown>;
}

interface Unsent {
  change: Change;
  isSending: boolean;
  /** Made only if a caller waits for it. */
  reply?: Resolvers<unknown>;
}

interface Marked {
  readonly change: Change;
  readonly origin: string;
  readonly number: bigint;
}

/**
 * Keeps each change until Redis says that it is safe. It sends a change again after an outage, and
 * after a failover that has lost it. It only ever invalidates: no value is sent twice.
 */
export class Outbox {
  readonly #server: Sender;
  readonly #unsent = new Map<string, Unsent>();
  readonly #marked = new Map<string, Marked>();
  /** By origin. Under steady writes the newest mark is never safe yet, but this one comes to be. */
  readonly #earlier = new Map<string, Marked>();
  readonly #asking = new Set<string>();
  #unsentTags = 0;
  #isResending = false;
  #confirms: NodeJS.Timeout | undefined;
  #quietUntil = 0;

  constructor(server: Sender) {
    this.#server = server;
  }

  /** Whether Redis may hold a value for this key that this process knows to be old. */
  withholds(name: Key): boolean {
    return this.#unsent.size > 0 && (this.#unsentTags > 0 || this.#unsent.has(targetOf(name)));
  }

  /**
   * Makes one attempt at an invalidation, or at `put`. If that fails, or has no reply by the
   * deadline, it rejects, and the outbox goes on with the invalidation.
   */
  async send(change: Change, deadline: number, put?: Command): Promise<unknown> {
    try {
      const reply = await before(deadline, this.#sendMarked(change, put));
      if (reply === TIMED_OUT) throw new Error("no reply");
      return reply;
    } catch (error) {
      // Whatever has refused a put with CLOSE, its change is still open.
      if (put ? change.close !== undefined || isRedisFailure(error) : mayRetry(error)) {
        this.keep(change);
      }
      throw error;
    }
  }

  /** Sends an invalidation, and waits until the deadline for the outbox to get it through. */
  async invalidate(change: Change, deadline: number, patience: number): Promise<unknown> {
    try {
      return await this.send(change, patience);
    } catch (cause) {
      if (!mayRetry(cause)) throw cause;
      const unsent = this.#unsent.get(targetOf(change.name, change.isTag));
      const resent = unsent && (unsent.reply ??= withResolvers()).promise;
      const reply = resent ? await before(deadline, resent) : TIMED_OUT;
      if (reply === TIMED_OUT) throw notConfirmed(invalidation(change)[0], change.name, cause);
      return reply;
    }
  }

  /** Takes a change that Redis may not have. */
  keep(change: Change): void {
    const target = targetOf(change.name, change.isTag);
    const unsent = this.#unsent.get(target);
    if (unsent) {
      unsent.change = merge(unsent.change, { ...change });
    } else if (this.#unsent.size >= CAPACITY) {
      this.#overflow(change);
    } else {
      this.#unsent.set(target, { change, isSending: false });
      if (change.isTag) this.#unsentTags++;
      if (!this.#isResending) void this.#resendAll();
    }
  }

  /** Waits for a closing cache's changes to be safe, and reports those that are not by then. */
  async drain(reporter: Reporter): Promise<void> {
    const deadline = performance.now() + DRAIN_MS;
    const left = (): Change[] =>
      [...this.#unsent.values(), ...this.#marked.values()]
        .map(({ change }) => change)
        .filter((change) => change.reporter === reporter);
    for (let attempt = 2; left().length > 0 && performance.now() < deadline; attempt++) {
      await before(deadline, this.#confirmAll());
      if (left().length > 0) await backOff(attempt, LONGEST_PAUSE_MS);
    }
    const dropped = left();
    for (const [target, { change }] of this.#unsent) {
      if (change.reporter === reporter) this.#remove(target);
    }
    this.#takeMarked(({ change }) => change.reporter === reporter);
    for (const { key } of dropped) reporter.emit({ type: "dropped", key });
    const message = `closing with ${dropped.length} invalidations dropped, not known to be safe`;
    if (dropped[0]) reporter.log(message, dropped[0].key, undefined);
  }

  async #sendMarked(change: Change, put?: Command): Promise<unknown> {
    const once = put !== undefined && change.close === undefined;
    const command: Command = [...(put ?? invalidation(change)), "WITHMARK"];
    const [reply, mark] = (await this.#server.send(command, once)) as unknown[];
    if (mark !== null) this.#remember(change, String(mark));
    return reply;
  }

  async #resendAll(): Promise<void> {
    this.#isResending = true;
    for (let failures = 1; this.#unsent.size > 0;) {
      if (failures > 0) await backOff(failures, LONGEST_PAUSE_MS, undefined, false);
      const batch: [string, Unsent][] = [];
      for (const pair of this.#server.adapter.isReconnecting ? [] : this.#unsent) {
        if (!pair[1].isSending && batch.push(pair) === RESENDS_AT_A_TIME) break;
      }
      if (batch.length > 1) this.#server.adapter.pipeline();
      const size = this.#unsent.size;
      // A node that does not answer must not hold up the changes for the others.
      const resent = Promise.all(batch.map((pair) => this.#resend(...pair)));
      await before(performance.now() + LONGEST_PAUSE_MS, resent);
      failures = this.#unsent.size < size ? 0 : failures + 1;
    }
    this.#isResending = false;
  }

  async #resend(target: string, unsent: Unsent): Promise<void> {
    const { change } = unsent;
    unsent.isSending = true;
    try {
      const reply = await this.#sendMarked(change);
      // A change that has come meanwhile may be of a later commit than this command.
      if (unsent.change !== change || this.#unsent.get(target) !== unsent) return;
      this.#remove(target);
      unsent.reply?.resolve(reply);
    } catch (error) {
      if (this.#unsent.get(target) !== unsent) return;
      if (mayRetry(error)) {
        this.#unsent.delete(target);
        this.#unsent.set(target, unsent); // Behind the others.
      } else {
        this.#remove(target);
        unsent.reply?.reject(error);
        change.reporter.warn("dropped an invalidation that Redis refuses", change.key, error);
        change.reporter.emit({ type: "dropped", key: change.key });
      }
    } finally {
      unsent.isSending = false;
    }
  }

  #remove(target: string): void {
    if (this.#unsent.get(target)?.change.isTag) this.#unsentTags--;
    this.#unsent.delete(target);
  }

  #remember(change: Change, mark: string): void {
    const [origin = "", digits = ""] = mark.split(":");
    const target = `${origin} ${targetOf(change.name, change.isTag)}`;
    const known = this.#marked.get(target);
    if (!known && this.#marked.size >= CAPACITY) return this.#overflow(change);
    const number = known && known.number > BigInt(digits) ? known.number : BigInt(digits);
    this.#marked.set(target, { change: merge(known?.change, change), origin, number });
    this.#confirms ??= setInterval(() => this.#confirmAll(), CONFIRM_EVERY_MS).unref();
  }

  async #confirmAll(): Promise<void> {
    const newest = new Map<string, Marked>();
    for (const marked of this.#marked.values()) {
      const { origin, number } = marked;
      if (number > (newest.get(origin)?.number ?? -1)) newest.set(origin, marked);
    }
    for (const origin of this.#earlier.keys())
      if (!newest.has(origin)) this.#earlier.delete(origin);
    if (newest.size === 0) {
      clearInterval(this.#confirms);
      this.#confirms = undefined;
    }
    await Promise.all([...newest.values()].map((marked) => this.#confirm(marked)));
  }

  async #confirm(newest: Marked): Promise<void> {
    const { origin, change } = newest;
    if (this.#asking.has(origin)) return;
    this.#asking.add(origin);
    try {
      const earlier = this.#earlier.get(origin);
      if (await this.#settle(newest)) this.#earlier.delete(origin);
      else if (!earlier || earlier === newest || (await this.#settle(earlier))) {
        this.#earlier.set(origin, newest);
      }
    } catch (error) {
      if (isRedisFailure(error)) return;
      this.#takeMarked((marked) => marked.origin === origin);
      change.reporter.warn("CACHE.CONFIRM failed: a failover may lose changes", change.key, error);
    } finally {
      this.#asking.delete(origin);
    }
  }

  /** Asks about a mark, and acts on the reply. Returns false if it is pending. */
  async #settle({ change, origin, number }: Marked): Promise<boolean> {
    const command: Command = ["CACHE.CONFIRM", change.name, `${origin}:${number}`];
    const verdict = String(await this.#server.send(command));
    if (verdict === "pending") return false;
    const isLost = verdict !== "safe";
    const taken = this.#takeMarked((m) => m.origin === origin && (isLost || m.number <= number));
    if (isLost) for (const marked of taken) this.keep(marked.change);
    return true;
  }

  #takeMarked(matches: (marked: Marked) => boolean): Marked[] {
    const taken = [];
    for (const [target, marked] of this.#marked) {
      if (matches(marked) && this.#marked.delete(target)) taken.push(marked);
    }
    return taken;
  }

  #overflow({ reporter, key }: Change): void {
    reporter.emit({ type: "dropped", key });
    if (performance.now() < this.#quietUntil) return;
    this.#quietUntil = performance.now() + CONFIRM_EVERY_MS;
    reporter.log("the outbox is full, so invalidations are being dropped", key, undefined);
  }
}
