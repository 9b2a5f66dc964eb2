import { decode } from "../codec.js";
import { isRedisFailure, ShedError } from "../errors.js";
import type { Key } from "../key.js";
import type { Call } from "./call.js";
import { fresh, useFresh } from "./fresh.js";
import { join, type Turn } from "./line.js";
import { UNLOCK, type Load, type Outcome } from "./load.js";
import { DirectReader, MAX_LAG_MS, ServerReader, type Answer, type Reader } from "./reader.js";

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
export class Want {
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
  isLimited = false;

  readonly #call: Call;
  readonly #key: Key;
  #began: number;
  #reader: Reader;
  #skippedFresh: boolean;
  /** Whether it shares no read and no load. */
  #isAlone: boolean;
  /** Whether it was once busy past `maxWait`, though nobody held its lock. */
  #seemedQueued = false;
  #hasMissed = false;
  #discards = 0;

  constructor(call: Call, { key, failure, began }: Missing) {
    const { context, policy, scope, view = began } = call;
    this.#call = call;
    this.#key = key;
    this.#began = began;
    this.#reader = new ServerReader(context, key, policy);
    this.#skippedFresh = failure === SKIPPED;
    this.failure = this.#skippedFresh ? undefined : failure;
    this.#isAlone =
      scope.savepoint?.transaction.hasWritten || began - view + policy.lag > MAX_LAG_MS;
    if (this.#isAlone) this.#loadDirectly(false);
    else if (context.server.outbox.withholds(this.#reader.name)) this.#loadDirectly(true);
  }

  /** Reads the key, and acts on the answer. If it `waits`, `busy` means that it had to stop. */
  async read(waits: boolean, batch?: string): Promise<this> {
    const call = this.#call;
    const mustStop = waits ? (isLoading: boolean) => this.#mustStop(isLoading) : undefined;
    const caller = { call, began: this.#began, batch, mustStop };
    this.busy = this.led = this.shared = undefined;
    let turn;
    try {
      turn = await join(this.#reader, caller, this.#isAlone);
    } catch (error) {
      await this.recover(error);
      return this;
    }
    const discarding = this.#useTurn(turn);
    if (discarding) await discarding;
    return this;
  }

  /** Acts on a failure of Redis: it serves a hit, turns to loading the key directly, or throws. */
  async recover(failure: unknown): Promise<void> {
    const { context, policy, task } = this.#call;
    const { server, reporter } = context;
    const { key, name } = this.#reader;
    task.throwIfAborted();
    if (this.#skippedFresh) {
      // A server that refuses locking reads may still serve hits.
      const value = useFresh(this.#call, key, await fresh(this.#call, name).catch(() => null));
      if (value !== undefined) return this.#finish(value, true);
    }
    const error = await server.explain(name, failure);
    reporter.emit({ type: "error", key, error });
    if (policy.whenRedisFails === "throw" || !isRedisFailure(error)) throw error;
    if (server.outages.note(name, error)) {
      reporter.log("loading directly, as Redis has failed", key, error);
    }
    this.#loadDirectly(true);
  }

  /** A gate's queue answers `busy` too. Its callers must not all load once they are overdue. */
  async stopWaiting(): Promise<void> {
    const { busy } = this;
    const { context, mustShed, isOverdue } = this.#call;
    this.busy = undefined;
    if (busy && mustShed) return this.giveUp(busy.ms);
    if (!busy || this.#reader.isDirect) return;
    const isLocked = (): Promise<boolean> =>
      context.server.inspect(this.#reader.name).then(
        (entry) => Number(entry["lock-ms"]) > 0,
        () => true,
      );
    if (!isOverdue || (await (busy.followUp ??= isLocked()))) {
      this.#isAlone = false;
      this.#loadDirectly(false);
    } else if (this.#seemedQueued) {
      this.giveUp(busy.ms);
    } else {
      this.#seemedQueued = this.#isAlone = true; // Its lock may just have ended, so it reads again.
    }
  }

  /** Waits for the load that it leads or shares, and acts on the outcome. */
  async collect(): Promise<void> {
    if (this.led) return this.#useOutcome(await this.led.outcome, true);
    const [call, load, since] = [this.#call, this.shared as Load, performance.now()];
    const outcome = await call.waitFor(load.outcome, () => this.#mustStop(!load.isHung));
    call.task.throwIfAborted();
    this.#countWait(since);
    if (outcome) this.#useOutcome(outcome, false);
    else if (call.mustShed) this.giveUp(load.lockMs);
    else this.#loadDirectly(this.isLimited);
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
    this.#call.context.reporter.emit({ type: "shed", key: this.#key });
  }

  /** If the key was shed, gives it the fallback's value, or throws. */
  async fallBack(): Promise<void> {
    const { whenShed } = this.#call.policy;
    if (!this.shed) return;
    if (whenShed === "throw") throw this.shed;
    this.value = (await whenShed(`${this.#key}`, this.shed)) ?? null;
  }

  /** Gives a promise if the answer calls for another command. */
  #useTurn({ answer, load, leads, waitedSince }: Turn): Promise<void> | void {
    const { context, policy, query } = this.#call;
    const { status, stored } = answer;
    const hasValue = status === "hit" || status === "stale" || status === "absent";
    if (leads) this.led = load;
    else this.shared = load;
    if (!query.isBatch && !this.#reader.isDirect && (leads || !(load || waitedSince))) {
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
    if (this.isFresh && answer.ms !== 0 && !load) context.copies?.keep(this.#reader.name, stored);
    if (this.#hasMissed) return;
    const key = this.#key;
    context.reporter.emit({ type: "hit", key, status: status === "hit" ? "fresh" : status });
  }

  /** Has a value that cannot be decoded loaded again, unless its refresh has begun already. */
  async #discard(answer: Answer, error: unknown): Promise<void> {
    const { server, reporter } = this.#call.context;
    if (++this.#discards > MAX_DISCARDS) throw error;
    this.#countMiss();
    const invalidate = async (): Promise<void> => {
      reporter.warn("loading a value again, as it cannot be decoded", this.#key, error);
      if (!answer.token) await server.send(["CACHE.INVALIDATE", this.#reader.name]);
    };
    await (answer.followUp ??= invalidate()).catch((failure) => this.recover(failure));
    this.#began = performance.now();
  }

  /** A key that this leaves pending is read again in the next round. */
  #useOutcome(outcome: Outcome, leads: boolean): void {
    const { context, policy } = this.#call;
    switch (outcome.kind) {
      case "row": {
        const value = leads ? outcome.value : decode(policy.codec, outcome.stored);
        return this.#finish(value, outcome.isFresh);
      }
      case "uncached":
      case "answer":
        this.#isAlone = true;
        if (!leads) return;
        if (outcome.kind === "answer") throw outcome.error;
        return this.#finish(outcome.value, outcome.isDeferred);
      case "abandoned":
        return;
      default:
        if (leads) context.reporter.emit({ type: "error", key: this.#key, error: outcome.error });
        if (outcome.kind === "mistake" || this.value === undefined) throw outcome.error;
        context.reporter.log("serving a stale value: its refresh failed", this.#key, outcome.error);
    }
  }

  #mustStop(isLoadingHere: boolean): boolean {
    const { mustShed, isOverdue, mayStarveLoader, scope } = this.#call;
    if (mustShed || (isOverdue && !isLoadingHere)) return true;
    // Two loaders that each fetch the other's key would wait for ever.
    return !this.#reader.isDirect && (mayStarveLoader || (isOverdue && scope.frames.length > 0));
  }

  /**
   * It shares only with callers that are inside as many loaders, and like it in a transaction or
   * not. Any other might be waiting for a slot, a key or a connection that this caller holds.
   */
  #loadDirectly(isLimited: boolean): void {
    const { scope, view } = this.#call;
    this.#reader = new DirectReader(this.#reader, `${scope.frames.length} ${view !== undefined}`);
    this.isLimited = isLimited;
  }

  #finish(value: unknown, isFresh: boolean): void {
    this.isPending = false;
    this.value = value;
    this.isFresh = isFresh;
  }

  #countMiss(): void {
    if (!this.#hasMissed) this.#call.context.reporter.emit({ type: "miss", key: this.#key });
    this.#hasMissed = true;
  }

  #countWait(since: number): void {
    const durationMs = performance.now() - since;
    this.#call.context.reporter.emit({ type: "wait", key: this.#key, durationMs });
  }
}
