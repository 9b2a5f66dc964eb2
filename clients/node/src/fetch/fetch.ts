import { randomUUID } from "node:crypto";
import { ignore } from "../clients/adapter.js";
import { decode } from "../codec.js";
import { isRedisFailure, ShedError } from "../errors.js";
import type { Key } from "../key.js";
import { OUTSIDE } from "../scope.js";
import { abortable, TIMED_OUT } from "../signals.js";
import type { Slots } from "../slots.js";
import { Failure, freshEach, useFresh } from "./fresh.js";
import { Lines, type Turn } from "./line.js";
import { ABANDONED, type Load, type Outcome } from "./load.js";
import { MAX_LAG_MS, UNLOCK } from "./lock.js";
import { waitFor } from "./patience.js";
import { DirectReader, ServerReader, type Answer, type Reader } from "./reader.js";
import { mayLackConnection, runLoader, type Job } from "./run-loader.js";

/** In place of the failure of a key's `CACHE.FRESH`, says that none was sent. */
export const SKIPPED = Symbol("skipped");

/** How often a call replaces a value that it cannot decode, if another writer keeps storing one. */
const MAX_DISCARDS = 3;
const NO_VALUE = Symbol("no value");

/** The command that an answer has called for, which all who shared the answer await. */
const followUps = new WeakMap<Answer, Promise<unknown>>();

/** A key that has no result yet. */
interface Want {
  readonly key: Key;
  reader: Reader;
  began: number;
  /** Whether it shares no read and no load. */
  alone: boolean;
  /** Whether its load counts towards `maxDirectLoads`. */
  isLimited: boolean;
  isBusy: boolean;
  /** Whether it was once busy past `maxWait`, though nobody held its lock. */
  seemedQueued: boolean;
  skippedFresh: boolean;
  /** Whether its hit or miss has been reported. */
  isCounted: boolean;
  discarded: number;
}

interface Step {
  readonly want: Want;
  readonly turn: Turn;
  /** The answer's value, decoded, or `NO_VALUE`. */
  value: unknown;
}

/**
 * One call of `fetch` or `fetchMany`, for the keys that `CACHE.FRESH` did not serve.
 *
 * It goes in rounds: read each key, load those that it holds, and collect the loads that it
 * shares. It waits in the server for one key only, at the start of a round, when it holds no lock.
 * So two batches cannot wait for each other, and keys that come free together make one query.
 */
export class Fetch {
  readonly #job: Job;
  readonly #signal: AbortSignal;
  readonly #pending = new Set<Want>();
  readonly #results = new Map<Key, unknown>();
  /** The keys whose results are not what the cache holds as fresh. */
  #tainted: Set<Key> | undefined;
  #shed: Map<Key, ShedError> | undefined;
  readonly #began: number;
  /** When the caller's transaction began. It then holds a database connection. */
  readonly #view: number | undefined;
  #deadline: number;

  constructor(job: Job, began: number, signal: AbortSignal) {
    this.#job = job;
    this.#began = began;
    this.#view = job.scope.savepoint?.transaction.began;
    this.#signal = signal;
    this.#deadline = performance.now() + job.policy.maxWait;
  }

  /** Asks for a key. `failure` is the error of its `CACHE.FRESH`, if that had one. */
  add(key: Key, failure: unknown): void {
    const { context, policy, scope } = this.#job;
    const want: Want = {
      key,
      reader: new ServerReader(context, key, policy),
      began: this.#began,
      alone: false,
      isLimited: false,
      isBusy: false,
      seemedQueued: false,
      skippedFresh: failure === SKIPPED,
      isCounted: false,
      discarded: 0,
    };
    this.#pending.add(want);
    const age = this.#began - (this.#view ?? this.#began) + policy.lag;
    want.alone = scope.savepoint?.transaction.hasWritten === true || age > MAX_LAG_MS;
    if (failure !== undefined && failure !== SKIPPED) this.#redisFailed(want, failure);
    else if (want.alone) this.#loadDirectly(want, false);
    else if (context.server.outbox.withholds(context.server.name(key)))
      this.#loadDirectly(want, true);
  }

  async run(): Promise<Map<Key, unknown>> {
    while (this.#pending.size > 0) {
      const steps: Step[] = [];
      const unstarted = new Set<Load>();
      try {
        const patient = this.#choosePatient();
        const batch = this.#job.query.isBatch ? randomUUID() : undefined;
        if (patient) await this.#read(patient, true, batch, steps, unstarted);
        const hasStopped = steps[0]?.turn.answer.status === "busy";
        if (batch) await this.#readOthers(patient, batch, steps, unstarted);
        const commands = steps.map((step) => this.#useAnswer(step, hasStopped));
        if (commands.some(Boolean)) await Promise.all(commands);
        const leading = steps.filter((step) => step.turn.leads);
        if (leading.length > 0) await this.#lead(leading, unstarted);
      } finally {
        const { lifetime } = this.#job.context;
        for (const load of unstarted) void lifetime.track(load.unlock(UNLOCK.unused, ABANDONED));
      }
      const following = steps.filter((s) => s.turn.load && !s.turn.leads && s.value === NO_VALUE);
      if (following.length > 0) await Promise.all(following.map((step) => this.#follow(step)));
    }
    if (this.#shed) await this.#fallBack(this.#shed);
    const outer = this.#job.scope.frames.at(-1);
    if (outer && (this.#shed || this.#tainted?.size)) outer.isTainted = true;
    return this.#results;
  }

  /** The key to wait for in this round. A batch waits only when all its keys are busy. */
  #choosePatient(): Want | undefined {
    if (!this.#job.query.isBatch) return this.#pending.values().next().value;
    const wants = [...this.#pending];
    if (!wants.every((want) => want.isBusy)) return undefined;
    // Chosen at random, so that keys which come free one by one take few rounds.
    return wants[Math.floor(Math.random() * wants.length)];
  }

  async #readOthers(patient: Want | undefined, batch: string, steps: Step[], won: Set<Load>) {
    this.#job.context.server.adapter.pipeline();
    const others = [...this.#pending].filter((want) => want !== patient);
    const reads = others.map((want) => this.#read(want, false, batch, steps, won));
    for (const result of await Promise.allSettled(reads)) {
      if (result.status === "rejected") throw result.reason;
    }
  }

  /** Notes a load as it is won, so that none is lost if another key's read fails. */
  async #read(
    want: Want,
    patient: boolean,
    batch: string | undefined,
    steps: Step[],
    won: Set<Load>,
  ): Promise<void> {
    const { context, policy } = this.#job;
    const caller = {
      context,
      policy,
      began: want.began,
      view: this.#view,
      deadline: this.#deadline,
      mustStop: patient ? (isLoading: boolean) => this.#mustStop(want, isLoading) : undefined,
      batch,
      signal: this.#signal,
    };
    const started = performance.now();
    want.isBusy = false;
    try {
      const turn = await Lines.of(context.server).join(want.reader, caller, want.alone);
      steps.push({ want, turn, value: NO_VALUE });
      if (turn.leads && turn.load) won.add(turn.load);
      if (!turn.waited) return;
      this.#countMiss(want);
      this.#countWait(want, started);
    } catch (error) {
      this.#signal.throwIfAborted();
      if (want.skippedFresh) await this.#tryFresh(want, error);
      else this.#redisFailed(want, error);
    }
  }

  /** A server that refuses locking reads may still serve hits. */
  async #tryFresh(want: Want, error: unknown): Promise<void> {
    const { context, policy } = this.#job;
    const [reply] = await abortable(freshEach(context, policy, [want.key]), this.#signal);
    const value = reply instanceof Failure ? undefined : useFresh(context, policy, want.key, reply);
    if (value === undefined) this.#redisFailed(want, error);
    else this.#finish(want, value, true);
  }

  /** Gives a promise if the answer calls for another command. */
  #useAnswer(step: Step, hasStopped: boolean): Promise<void> | undefined {
    const { context, policy, query } = this.#job;
    const { want, turn } = step;
    const { answer } = turn;
    const { status } = answer;
    if (!query.isBatch && !want.reader.isDirect && (turn.leads || !(turn.load || turn.waited))) {
      context.missRate.count(turn.leads || status === "absent");
    }
    if (status === "miss" || status === "busy" || status === "shed") {
      this.#countMiss(want);
      if (status === "shed") this.#shedKey(want, answer.ms);
      want.isBusy = status === "busy" && !hasStopped;
      return status === "busy" && hasStopped ? this.#stopWaiting(want, answer) : undefined;
    }
    try {
      step.value = decode(policy.codec, answer.stored);
    } catch (error) {
      return this.#discard(want, answer, error, turn.load !== undefined);
    }
    if (!want.isCounted) {
      const { key } = want;
      context.reporter.emit({ type: "hit", key, status: status === "hit" ? "fresh" : status });
    }
    this.#finish(want, step.value, status !== "stale" && !answer.isHandedOver);
    return undefined;
  }

  /** Has a value that cannot be decoded loaded again, unless its refresh has begun already. */
  async #discard(want: Want, answer: Answer, error: unknown, isLoading: boolean): Promise<void> {
    const { server, reporter } = this.#job.context;
    if (++want.discarded > MAX_DISCARDS) throw error;
    this.#countMiss(want);
    try {
      await this.#followUp(answer, async () => {
        reporter.warn("loading a value again, as it cannot be decoded", want.key, error);
        if (!isLoading) await server.send(["CACHE.INVALIDATE", server.name(want.key)]);
      });
      want.began = performance.now();
    } catch (failure) {
      this.#signal.throwIfAborted();
      this.#redisFailed(want, failure);
    }
  }

  #followUp<T>(answer: Answer, send: () => Promise<T>): Promise<T> {
    if (!followUps.has(answer)) followUps.set(answer, send());
    return abortable(followUps.get(answer) as Promise<T>, this.#signal);
  }

  get #isOverdue(): boolean {
    return performance.now() >= this.#deadline;
  }

  get #mustShed(): boolean {
    return this.#job.policy.shedAtMaxWait && this.#isOverdue;
  }

  /** Whether the caller holds a database connection that some loader may be waiting for. */
  get #mayStarveLoader(): boolean {
    return this.#view !== undefined && mayLackConnection();
  }

  #mustStop({ reader }: Want, isLoadingHere: boolean): boolean {
    if (this.#mustShed || (this.#isOverdue && !isLoadingHere)) return true;
    if (reader.isDirect) return false;
    // Two loaders that each fetch the other's key would wait for ever.
    return this.#mayStarveLoader || (this.#isOverdue && this.#job.scope.frames.length > 0);
  }

  /** A gate's queue answers `busy` too. Its callers must not all load once they are overdue. */
  async #stopWaiting(want: Want, answer: Answer): Promise<void> {
    if (this.#mustShed) return this.#shedKey(want, answer.ms);
    if (want.reader.isDirect) return;
    const { server } = this.#job.context;
    const isLocked = (): Promise<boolean> =>
      server.inspect(server.name(want.key)).then(
        (entry) => Number(entry["lock-ms"]) > 0,
        () => true,
      );
    if (!this.#isOverdue || (await this.#followUp(answer, isLocked))) {
      want.alone = false;
      this.#loadDirectly(want, false);
    } else if (want.seemedQueued) {
      this.#shedKey(want, answer.ms);
    } else {
      want.seemedQueued = want.alone = true; // Its lock may just have ended, so it reads again.
    }
  }

  async #lead(steps: Step[], unstarted: Set<Load>): Promise<void> {
    const { context, policy } = this.#job;
    const loads = [...unstarted];
    const mayDetach = policy.backgroundRefresh && this.#view === undefined;
    if (mayDetach && steps.every((step) => step.value !== NO_VALUE)) {
      this.#signal.throwIfAborted();
      if (!context.backgroundSlots.tryTake()) return;
      unstarted.clear();
      return this.#refreshInBackground(loads);
    }
    const isLimited = steps.some(({ want }) => want.isLimited);
    const slots = isLimited ? await this.#takeDirectSlot() : undefined;
    if (isLimited && !slots && this.#mustShed) {
      for (const { want, value } of steps) if (value === NO_VALUE) this.#shedKey(want, 0);
      return;
    }
    if (this.#signal.aborted) slots?.release();
    this.#signal.throwIfAborted();
    unstarted.clear();
    const started = performance.now();
    const outcomes = await runLoader(this.#job, loads, this.#signal, slots);
    this.#deadline += performance.now() - started; // A caller's own load is no wait.
    steps.forEach((step, index) => this.#useOutcome(step, outcomes[index] ?? ABANDONED));
  }

  /** Gives the place to return it to. Inside a direct load, every other slot may be waiting too. */
  async #takeDirectSlot(): Promise<Slots | undefined> {
    const { context, scope } = this.#job;
    if (context.directSlots.tryTake()) return context.directSlots;
    const lender = scope.frames.findLast((frame) => frame.context === context && frame.slot);
    const slots = lender?.slot ?? context.directSlots;
    const mustStop = (): boolean => this.#mustShed || this.#mayStarveLoader;
    const taken = await slots.take((turn) => waitFor(turn, this.#signal, this.#deadline, mustStop));
    return taken ? slots : undefined;
  }

  #refreshInBackground(loads: Load[]): void {
    const { lifetime, backgroundSlots, reporter } = this.#job.context;
    const job = { ...this.#job, scope: OUTSIDE };
    const refresh = async (signal: AbortSignal): Promise<void> => {
      const outcomes = await runLoader(job, loads, signal, backgroundSlots);
      loads.forEach(({ key }, index) => {
        const outcome = outcomes[index];
        if (outcome?.kind !== "failed" && outcome?.kind !== "mistake") return;
        reporter.warn("a refresh failed", key, outcome.error);
      });
    };
    lifetime.run(undefined, refresh).catch(ignore); // It rejects only when the cache closes.
  }

  async #follow(step: Step): Promise<void> {
    const { want, turn } = step;
    const load = turn.load as Load;
    const started = performance.now();
    const mustStop = (): boolean => this.#mustStop(want, !load.isHung);
    const outcome = await waitFor(load.outcome, this.#signal, this.#deadline, mustStop);
    this.#countWait(want, started);
    if (outcome !== TIMED_OUT) this.#useOutcome(step, outcome);
    else if (this.#mustShed) this.#shedKey(want, turn.answer.ms);
    else this.#loadDirectly(want, want.isLimited);
  }

  /** A key that this leaves pending is read again in the next round. */
  #useOutcome({ want, turn: { leads }, value }: Step, outcome: Outcome): void {
    const { context, policy } = this.#job;
    switch (outcome.kind) {
      case "row": {
        const row = leads ? outcome.value : decode(policy.codec, outcome.stored);
        return this.#finish(want, row, outcome.isFresh);
      }
      case "uncached":
      case "answer":
        want.alone = true;
        if (!leads) return;
        if (outcome.kind === "answer") throw outcome.error;
        return this.#finish(want, outcome.value, outcome.isDeferred === true);
      case "abandoned":
        return;
      default:
        if (leads) context.reporter.emit({ type: "error", key: want.key, error: outcome.error });
        if (outcome.kind === "mistake" || value === NO_VALUE) throw outcome.error;
        context.reporter.log("serving a stale value: its refresh failed", want.key, outcome.error);
    }
  }

  /** Turns to loading the key directly, or throws. */
  #redisFailed(want: Want, error: unknown): void {
    const { context, policy } = this.#job;
    const { key } = want;
    context.reporter.emit({ type: "error", key, error });
    if (policy.whenRedisFails === "throw" || !isRedisFailure(error)) throw error;
    if (context.server.outages.note(context.server.name(key), error)) {
      context.reporter.log("loading directly, as Redis has failed", key, error);
    }
    this.#loadDirectly(want, true);
  }

  /**
   * It shares only with callers that are inside as many loaders, and like it in a transaction or
   * not. Any other might be waiting for a slot, a key or a connection that this caller holds.
   */
  #loadDirectly(want: Want, isLimited: boolean): void {
    const kind = `${this.#job.scope.frames.length} ${this.#view !== undefined}`;
    want.reader = new DirectReader(want.key, kind);
    want.isLimited = isLimited;
  }

  async #fallBack(shed: Map<Key, ShedError>): Promise<void> {
    const { whenShed } = this.#job.policy;
    const fallbacks = [...shed].map(async ([key, error]) => {
      if (whenShed === "throw") throw error;
      this.#results.set(key, (await whenShed(`${key}`, error)) ?? null);
    });
    await abortable(Promise.all(fallbacks), this.#signal);
  }

  #finish(want: Want, value: unknown, isFresh: boolean): void {
    this.#pending.delete(want);
    this.#results.set(want.key, value);
    if (isFresh) this.#tainted?.delete(want.key);
    else (this.#tainted ??= new Set()).add(want.key);
  }

  #shedKey(want: Want, retryAfterMs: number): void {
    this.#pending.delete(want);
    (this.#shed ??= new Map()).set(want.key, new ShedError(retryAfterMs / 1000));
    this.#job.context.reporter.emit({ type: "shed", key: want.key });
  }

  #countMiss(want: Want): void {
    if (!want.isCounted) this.#job.context.reporter.emit({ type: "miss", key: want.key });
    want.isCounted = true;
  }

  #countWait({ key }: Want, since: number): void {
    this.#job.context.reporter.emit({ type: "wait", key, durationMs: performance.now() - since });
  }
}
