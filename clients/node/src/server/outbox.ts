import { ignore, type Command } from "../clients/adapter.js";
import { isRedisFailure, mayRetry } from "../errors.js";
import type { Reporter } from "../events.js";
import type { Key } from "../key.js";
import { backOff, before } from "../timers.js";
import { commandOf, merge, targetOf, uncommitted, type Change } from "./change.js";
import { Marks } from "./marks.js";

/** The most keys and tags that are unsent, and the most that a node has not confirmed. */
const CAPACITY = 200_000;
const RESENDS_AT_A_TIME = 1000;
const LONGEST_PAUSE_MS = 250;
const DRAIN_MS = 3000;
const REPEAT_AFTER_MS = [2000, 30_000];
const LOG_EVERY_MS = 1000;

/** What the outbox needs of its server. */
interface Sender {
  readonly adapter: { pipeline(): void; isReconnecting(): boolean };
  send(command: Command): Promise<unknown>;
  write(command: Command, change: Change, once: boolean): Promise<unknown>;
}

/**
 * Keeps each change until Redis says that it is safe. It sends a change again after an outage, and
 * after a failover that has lost it. It only ever invalidates: no value is sent twice.
 */
export class Outbox {
  readonly #server: Sender;
  /** By origin. */
  readonly #marks = new Map<string, Marks>();
  readonly #unsent = new Map<string, Change>();
  readonly #resending = new Set<string>();
  readonly #closed = new WeakSet<Reporter>();
  #unsentTags = 0;
  #isResending = false;
  #quietUntil = 0;

  constructor(server: Sender) {
    this.#server = server;
  }

  /** Whether Redis may hold a value for this key that this process knows to be old. */
  withholds(name: Key): boolean {
    return this.#unsent.size > 0 && (this.#unsentTags > 0 || this.#unsent.has(targetOf({ name })));
  }

  /**
   * Makes one attempt at an invalidation, or at `put`. If that fails, or has no reply by the
   * deadline, it rejects, and the outbox goes on with the invalidation.
   */
  async send(change: Change, deadline: number, put?: Command): Promise<unknown> {
    try {
      return await before(deadline, this.#sendMarked(change, put));
    } catch (error) {
      // Whatever has refused a put with CLOSE, its change is still open.
      if (put ? change.close !== undefined || isRedisFailure(error) : mayRetry(error)) {
        this.keep(change);
      }
      throw error;
    }
  }

  /** Takes a change that Redis may not have. */
  keep(change: Change): void {
    const target = targetOf(change);
    const earlier = this.#unsent.get(target);
    if (!earlier && this.#unsent.size >= CAPACITY) return this.#overflow(change);
    if (!earlier && change.isTag) this.#unsentTags++;
    this.#unsent.set(target, merge(earlier, change));
    if (!this.#isResending) void this.#resendAll();
  }

  /** Invalidates again later, unless its cache has closed by then. */
  repeat(change: Change): void {
    const send = () => {
      if (!this.#closed.has(change.reporter))
        this.send(uncommitted(change), Infinity).catch(ignore);
    };
    for (const delay of REPEAT_AFTER_MS) setTimeout(send, delay).unref();
  }

  /** Waits for a closing cache's changes to be safe, and reports those that are not by then. */
  async drain(reporter: Reporter): Promise<void> {
    this.#closed.add(reporter);
    const deadline = performance.now() + DRAIN_MS;
    const left = (): Change[] =>
      [...this.#marks.values()]
        .flatMap(({ marked }) => [...marked.values()].map(({ change }) => change))
        .concat([...this.#unsent.values()])
        .filter((change) => change.reporter === reporter);
    for (let attempt = 0; left().length > 0 && performance.now() < deadline; attempt++) {
      for (const marks of this.#marks.values()) void marks.confirm();
      await backOff(attempt, LONGEST_PAUSE_MS);
    }
    const dropped = left();
    for (const change of dropped) {
      this.#remove(change);
      for (const { marked } of this.#marks.values()) marked.delete(targetOf(change));
      reporter.emit({ type: "dropped", key: change.key });
    }
    const message = `closing with ${dropped.length} invalidations dropped, not known to be safe`;
    if (dropped[0]) reporter.log(message, dropped[0].key, undefined);
  }

  async #sendMarked(change: Change, put?: Command): Promise<unknown> {
    const command: Command = [...commandOf(change, put), "WITHMARK"];
    const once = put !== undefined && change.close === undefined;
    const [reply, mark] = (await this.#server.write(command, change, once)) as unknown[];
    if (mark !== null) this.#remember(change, String(mark));
    this.#remove(change);
    return reply;
  }

  #remember(change: Change, mark: string): void {
    const [origin = "", number = ""] = mark.split(":");
    let marks = this.#marks.get(origin);
    if (!marks) {
      const send = (command: Command): Promise<unknown> => this.#server.send(command);
      marks = new Marks(origin, send, this.keep.bind(this), () => this.#marks.delete(origin));
      this.#marks.set(origin, marks);
    }
    const hasRoom = marks.marked.size < CAPACITY || marks.marked.has(targetOf(change));
    if (hasRoom) marks.add(change, BigInt(number));
    else this.#overflow(change);
  }

  async #resendAll(): Promise<void> {
    this.#isResending = true;
    for (let failures = 1; this.#unsent.size > 0;) {
      if (failures > 0) await backOff(failures, LONGEST_PAUSE_MS, undefined, false);
      const batch: [string, Change][] = [];
      for (const pair of this.#server.adapter.isReconnecting() ? [] : this.#unsent) {
        if (!this.#resending.has(pair[0]) && batch.push(pair) === RESENDS_AT_A_TIME) break;
      }
      if (batch.length > 1) this.#server.adapter.pipeline();
      const size = this.#unsent.size;
      // A node that does not answer must not hold up the changes for the others.
      const resent = Promise.all(batch.map((pair) => this.#resend(...pair)));
      await before(performance.now() + LONGEST_PAUSE_MS, resent, false).catch(ignore);
      failures = this.#unsent.size < size ? 0 : failures + 1;
    }
    this.#isResending = false;
  }

  async #resend(target: string, change: Change): Promise<void> {
    this.#resending.add(target);
    await this.#sendMarked(change).catch((error) => {
      if (!this.#remove(change)) return;
      if (mayRetry(error)) return this.keep(change); // Behind the others.
      change.reporter.warn("dropped an invalidation that Redis refuses", change.key, error);
      change.reporter.emit({ type: "dropped", key: change.key });
    });
    this.#resending.delete(target);
  }

  /** It stays if another has been merged with it, which may be of a later commit. */
  #remove(change: Change): boolean {
    const target = targetOf(change);
    if (this.#unsent.get(target) !== change) return false;
    if (change.isTag) this.#unsentTags--;
    return this.#unsent.delete(target);
  }

  #overflow({ reporter, key }: Change): void {
    reporter.emit({ type: "dropped", key });
    if (performance.now() < this.#quietUntil) return;
    this.#quietUntil = performance.now() + LOG_EVERY_MS;
    reporter.log("the outbox is full, so invalidations are being dropped", key, undefined);
  }
}
