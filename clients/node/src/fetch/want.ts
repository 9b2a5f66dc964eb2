import { decode } from "../codec.js";
import { isRedisFailure, ShedError } from "../errors.js";
import type { Key } from "../key.js";
import type { Call } from "./call.js";
import { fresh, useFresh } from "./fresh.js";
import { join, type Caller, type Turn } from "./line.js";
import { UNLOCK, type Load, type Outcome } from "./load.js";
import { MAX_LAG_MS, Reader, type Answer } from "./reader.js";

/** A key that `CACHE.FRESH` did not serve. */
export interface Missing {
  readonly key: Key;
  /** The error of that command, or `SKIPPED` if a locking read is to be sent in its place. */
  readonly failure?: unknown;
  readonly began: number;
}

export const SKIPPED = Symbol("skipped");

/** How often a call replaces a value that it cannot decode, if another writer keeps storing one. */
const MAX_DISCARDS = 3;

/** One key of a call, from its first locking read to its result. */
export class Want implements Caller {
  readonly call: Call;
  readonly reader: Reader;
  began: number;
  isAlone: boolean;
  isDirect: boolean;
  /** The error of its `CACHE.FRESH`, which it has yet to recover from. */
  readonly failure: unknown;
  /** Whether the next round must read it again. */
  isPending = true;
  /** Its result, or during a refresh the value that is being replaced. */
  value: unknown;
  /** Whether that is what the cache holds as fresh. */
  isFresh = false;
  shed: ShedError | undefined;
  /** The last answer, if that was `busy`. */
  busy: Answer | undefined;
  /** The load that it must run and end, or else one that it waits for. */
  led: Load | undefined;
  shared: Load | undefined;
  /** Whether its load counts towards `maxDirectLoads`. */
  isLimited: boolean;
  #skippedFresh: boolean;
  /** Whether it was once busy past `maxWait`, though nobody held its lock. */
  #seemedQueued = false;
  #hasMissed = false;
  #sharedAbort = false;
  #discards = 0;

  constructor(call: Call, { key, failure, began }: Missing) {
    const { context, policy, scope, view = began } = call;
    this.call = call;
    this.reader = new Reader(context, key, policy);
    this.began = began;
    this.#skippedFresh = failure === SKIPPED;
    this.failure = this.#skippedFresh ? undefined : failure;
    this.isAlone =
      scope.savepoint?.transaction.hasWritten || began - view + policy.lag > MAX_LAG_MS;
    this.isLimited = !this.isAlone && context.server.outbox.withholds(this.reader.name);
    this.isDirect = this.isAlone || this.isLimited;
  }

  /** Reads the key, and acts on the answer. If it `waits`, `busy` means that it had to stop. */
  read(waits: boolean, batch?: string): Promise<void> {
    this.busy = this.led = this.shared = undefined;
    return join(this, waits, batch).then(
      (turn) => this.#useTurn(turn),
      (error) => this.recover(error),
    );
  }

  /** For a caller that sends no locking read: `CACHE.FRESH` does not tell of a queued deletion. */
  async checkDeletion(): Promise<void> {
    const { context, scope } = this.call;
    const { key, name } = this.reader;
    if (this.isLimited || context.server.outbox.withholds(name)) return;
    if (scope.savepoint?.transaction.hasChanged(name)) return;
    try {
      const entry = await context.server.inspect(name);
      if (Object.keys(entry).length === 0 || "distrusted" in entry) return;
      const reply = await context.server.adapter.send(["CACHE.GET", name, "WITHTTL"]);
      const [status, , , ms] = reply as unknown[];
      if (String(status) !== "absent" || Number(ms) >= 0) return; // Only such a marker has no end.
    } catch (error) {
      return this.recover(error);
    }
    this.#finish(null, true);
    context.reporter.emit({ type: "hit", key, status: "absent" });
  }

  /** Acts on a failure of Redis: it serves a hit, turns to loading the key directly, or throws. */
  async recover(failure: unknown): Promise<void> {
    const { context, policy, task } = this.call;
    const { server, reporter } = context;
    const { key, name } = this.reader;
    task.throwIfAborted();
    if (this.#skippedFresh) {
      // A server that refuses locking reads may still serve hits.
      const value = useFresh(this.call, key, await fresh(this.call, name).catch(() => null));
      if (value !== undefined) return this.#finish(value, true);
    }
    const error = await server.explain(name, failure);
    reporter.emit({ type: "error", key, error });
    if (policy.whenRedisFails === "throw" || !isRedisFailure(error)) throw error;
    if (server.outages.note(name, error)) {
      reporter.log("loading directly, as Redis has failed", key, error);
    }
    this.isDirect = this.isLimited = true;
  }

  /** A gate's queue answers `busy` too. Its callers must not all load once they are overdue. */
  async stopWaiting(): Promise<void> {
    const { busy } = this;
    const { context, mustShed, isOverdue } = this.call;
    this.busy = undefined;
    if (busy && mustShed) return this.giveUp(busy.ms);
    if (!busy || this.isDirect) return;
    const isLocked = (): Promise<boolean> =>
      context.server.inspect(this.reader.name).then(
        (entry) => Number(entry["lock-ms"]) > 0,
        () => true,
      );
    if (!isOverdue || (await (busy.followUp ??= isLocked()))) {
      this.isAlone = false;
      this.isDirect = true;
    } else if (this.#seemedQueued) {
      this.giveUp(busy.ms);
    } else {
      this.#seemedQueued = this.isAlone = true; // Its lock may just have ended, so it reads again.
    }
  }

  /** Waits for the load that it leads or shares, and acts on the outcome. */
  async collect(): Promise<void> {
    if (this.led) return this.#useOutcome(await this.led.outcome, true);
    const [call, load, since] = [this.call, this.shared, performance.now()];
    if (!load) return;
    const outcome = await call.waitFor(load.outcome, () => this.mustStop(!load.isHung));
    call.task.throwIfAborted();
    this.#countWait(since);
    if (outcome) this.#useOutcome(outcome, false);
    else if (call.mustShed) this.giveUp(load.lockMs);
    else this.isDirect = true;
  }

  /** Gives back a lock that no loader will use. */
  dropLoad(): void {
    void this.led?.unlock(UNLOCK.unused);
    this.led = undefined;
  }

  /** Has the key shed. */
  giveUp(retryAfterMs: number): void {
    this.#finish(undefined, false);
    this.shed = new ShedError(retryAfterMs / 1000);
    this.call.context.reporter.emit({ type: "shed", key: this.reader.key });
  }

  /** If the key was shed, gives it the fallback's value, or throws. */
  async fallBack(): Promise<void> {
    const { whenShed } = this.call.policy;
    if (!this.shed) return;
    if (whenShed === "throw") throw this.shed;
    this.value = (await whenShed(`${this.reader.key}`, this.shed)) ?? null;
  }

  /** Gives a promise if the answer calls for another command. */
  #useTurn({ answer, load, leads, waitedSince }: Turn): Promise<void> | void {
    const { context, policy, query } = this.call;
    const { status, stored } = answer;
    const hasValue = status === "hit" || status === "stale" || status === "absent";
    if (leads) this.led = load;
    else this.shared = load;
    if (!query.batch && !this.isDirect && (leads || !(load || waitedSince))) {
      context.missRate.count(leads || status === "absent");
    }
    if (!hasValue || waitedSince) this.#countMiss();
    if (waitedSince) this.#countWait(waitedSince);
    if (status === "busy") this.busy = answer;
    if (status === "shed") this.giveUp(answer.ms);
    if (!hasValue) return;
    try {
      this.#finish(decode(policy.codec, stored), status !== "stale" && !answer.isHandedOver);
    } catch (error) {
      return this.#discard(answer, error);
    }
    this.shared = undefined; // Only the caller that refreshes a value waits for the new one.
    if (this.isFresh && answer.ms !== 0 && !load) context.copies?.keep(this.reader.name, stored);
    const { key } = this.reader;
    const served = status === "hit" ? "fresh" : status;
    if (!this.#hasMissed) context.reporter.emit({ type: "hit", key, status: served });
  }

  /** Has a value that cannot be decoded loaded again, unless its refresh has begun already. */
  async #discard(answer: Answer, error: unknown): Promise<void> {
    const { server, reporter } = this.call.context;
    if (++this.#discards > MAX_DISCARDS) throw error;
    this.#countMiss();
    const invalidate = async (): Promise<void> => {
      reporter.warn("loading a value again, as it cannot be decoded", this.reader.key, error);
      if (!answer.token) await server.send(["CACHE.INVALIDATE", this.reader.name]);
    };
    await (answer.followUp ??= invalidate()).catch((failure) => this.recover(failure));
    this.began = performance.now();
  }

  /** A key that this leaves pending is read again in the next round. */
  #useOutcome(outcome: Outcome, leads: boolean): void {
    const { context, policy } = this.call;
    const { key } = this.reader;
    switch (outcome.kind) {
      case "row": {
        const value = leads ? outcome.value : decode(policy.codec, outcome.stored);
        return this.#finish(value, outcome.isFresh);
      }
      case "uncached":
      case "answer":
        this.isAlone = true;
        if (!leads) return;
        if (outcome.kind === "answer") throw outcome.error;
        return this.#finish(outcome.value, outcome.isDeferred);
      case "abandoned":
        return;
      default:
        // That signal was the other caller's. A second abort may be a timeout, not to be paid in turn.
        if (!leads && (outcome.error as Error | null)?.name === "AbortError") {
          this.isAlone ||= this.#sharedAbort;
          this.#sharedAbort = true;
          return;
        }
        if (leads) context.reporter.emit({ type: "error", key, error: outcome.error });
        if (outcome.kind === "mistake" || this.value === undefined) throw outcome.error;
        context.reporter.log("serving a stale value: its refresh failed", key, outcome.error);
    }
  }

  mustStop(isLoadingHere: boolean): boolean {
    const { mustShed, isOverdue, mayStarveLoader, scope } = this.call;
    if (mustShed || (isOverdue && !isLoadingHere)) return true;
    // Two loaders that each fetch the other's key would wait for ever.
    return !this.isDirect && (mayStarveLoader || (isOverdue && scope.frames.length > 0));
  }

  #finish(value: unknown, isFresh: boolean): void {
    this.isPending = false;
    this.value = value;
    this.isFresh = isFresh;
  }

  #countMiss(): void {
    if (!this.#hasMissed) this.call.context.reporter.emit({ type: "miss", key: this.reader.key });
    this.#hasMissed = true;
  }

  #countWait(since: number): void {
    const durationMs = performance.now() - since;
    this.call.context.reporter.emit({ type: "wait", key: this.reader.key, durationMs });
  }
}
