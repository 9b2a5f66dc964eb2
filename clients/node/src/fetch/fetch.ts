import { randomUUID } from "node:crypto";
import { ignore } from "../clients/adapter.js";
import { decodeShared } from "../codec.js";
import { isRedisFailure, ShedError } from "../errors.js";
import type { Key } from "../key.js";
import { abortable, before, TIMED_OUT } from "../signals.js";
import { Lines, now, type Turn } from "./line.js";
import { ABANDONED, type Load, type Outcome } from "./load.js";
import { lentSlots } from "./nesting.js";
import { DirectReader, ServerReader, type Answer, type Reader } from "./reader.js";
import { runLoader, type Job } from "./run-loader.js";
import type { Slots } from "./slots.js";

/** How often a call replaces a value that it cannot decode, if another writer keeps storing one. */
const MAX_DISCARDS = 3;
const NO_VALUE = Symbol("no value");

/** The invalidation of an answer's undecodable value, which all who shared the answer await. */
const discards = new WeakMap<Answer, Promise<unknown>>();

/** A key that has no result yet. */
interface Want {
  readonly key: Key;
  reader: Reader;
  began: number;
  /** Set after a result that was not to be cached. */
  alone: boolean;
  isBusy: boolean;
  /** Whether its hit or miss has been reported. */
  isCounted: boolean;
  discarded: number;
}

interface Step extends Turn {
  readonly want: Want;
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
  readonly #shed = new Map<Key, ShedError>();
  readonly #began: number;
  #deadline: number;

  constructor(job: Job, began: number, signal: AbortSignal) {
    this.#job = job;
    this.#began = began;
    this.#signal = signal;
    this.#deadline = performance.now() + job.policy.maxWait;
  }

  /** Asks for a key. `failure` is the error of its `CACHE.FRESH`, if that had one. */
  add(key: Key, failure: unknown): void {
    const want: Want = {
      key,
      reader: new ServerReader(this.#job.context, key, this.#job.policy),
      began: this.#began,
      alone: false,
      isBusy: false,
      isCounted: false,
      discarded: 0,
    };
    this.#pending.add(want);
    if (failure !== undefined) this.#redisFailed(want, failure);
  }

  async run(): Promise<Map<Key, unknown>> {
    while (this.#pending.size > 0) await this.#round();
    const { whenShed } = this.#job.policy;
    const fallbacks = [...this.#shed].map(async ([key, error]) => {
      if (whenShed === "throw") throw error;
      this.#results.set(key, (await whenShed(`${key}`, error)) ?? null);
    });
    if (fallbacks.length > 0) await abortable(Promise.all(fallbacks), this.#signal);
    return this.#results;
  }

  async #round(): Promise<void> {
    const steps: Step[] = [];
    const unstarted = new Set<Load>();
    try {
      await this.#readAll(steps, unstarted);
      await Promise.all(steps.map((step) => this.#useAnswer(step)));
      const leading = steps.filter((step) => step.leads);
      if (leading.length > 0) await this.#lead(leading, unstarted);
    } finally {
      const { lifetime } = this.#job.context;
      for (const load of unstarted) void lifetime.track(load.unlock("unused", ABANDONED));
    }
    const following = steps.filter((step) => !step.leads && step.value === NO_VALUE);
    await Promise.all(following.map((step) => this.#follow(step)));
  }

  /** Notes each load as it is won, so that none is lost if another key's read fails. */
  async #readAll(steps: Step[], won: Set<Load>): Promise<void> {
    const { query, context } = this.#job;
    const batch = query.isBatch ? randomUUID() : undefined;
    const read = async (want: Want, patient: boolean): Promise<void> => {
      const turn = await this.#read(want, patient, batch);
      if (turn) steps.push({ ...turn, want, value: NO_VALUE });
      if (turn?.leads && turn.load) won.add(turn.load);
    };
    const wants = [...this.#pending];
    if (!query.isBatch || wants.every((want) => want.isBusy)) {
      // Chosen at random, so that keys which come free one by one take few rounds.
      const chosen = wants.splice(Math.floor(Math.random() * wants.length), 1);
      for (const want of chosen) await read(want, true);
    }
    if (wants.length === 0) return;
    context.server.adapter.pipeline();
    for (const result of await Promise.allSettled(wants.map((want) => read(want, false)))) {
      if (result.status === "rejected") throw result.reason;
    }
  }

  async #read(want: Want, patient: boolean, batch?: string): Promise<Turn | undefined> {
    const { context, policy } = this.#job;
    const caller = {
      context,
      began: want.began,
      deadline: this.#deadline,
      patient,
      batch,
      maxLoad: policy.maxLoad,
      signal: this.#signal,
    };
    const started = performance.now();
    want.isBusy = false;
    try {
      const turn = await Lines.of(context.server).join(want.reader, caller, want.alone);
      if (turn.waited) this.#countMiss(want);
      if (turn.waited && patient) this.#countWait(want, started);
      if (turn.answer.status === "busy" && patient) this.#deadline = 0;
      return turn;
    } catch (error) {
      this.#signal.throwIfAborted();
      this.#redisFailed(want, error);
      return undefined;
    }
  }

  async #useAnswer(step: Step): Promise<void> {
    const { want, answer, load } = step;
    const { status, bytes } = answer;
    if (status === "miss") {
      this.#countMiss(want);
    } else if (status === "busy" || status === "shed") {
      this.#countMiss(want);
      want.isBusy = status === "busy" && performance.now() < this.#deadline;
      if (!want.isBusy) this.#shedKey(want, answer.ms);
    } else {
      try {
        step.value = decodeShared(this.#job.policy.codec, bytes);
      } catch (error) {
        return this.#discard(want, answer, error, load !== undefined);
      }
      if (!want.isCounted) {
        const { reporter } = this.#job.context;
        reporter.emit({ type: "hit", key: want.key, status: status === "hit" ? "fresh" : status });
      }
      this.#finish(want, step.value);
    }
  }

  /** Has a value that cannot be decoded loaded again, unless its refresh has begun already. */
  async #discard(want: Want, answer: Answer, error: unknown, isLoading: boolean): Promise<void> {
    const { server, reporter } = this.#job.context;
    if (++want.discarded > MAX_DISCARDS) throw error;
    this.#countMiss(want);
    if (!discards.has(answer)) {
      reporter.warn("loading a value again, as it cannot be decoded", want.key, error);
      const name = server.name(want.key);
      discards.set(answer, isLoading ? Promise.resolve() : server.send(["CACHE.INVALIDATE", name]));
    }
    try {
      await abortable(Promise.resolve(discards.get(answer)), this.#signal);
      want.began = now();
    } catch (failure) {
      this.#signal.throwIfAborted();
      this.#redisFailed(want, failure);
    }
  }

  async #lead(steps: Step[], unstarted: Set<Load>): Promise<void> {
    const { context, policy } = this.#job;
    const loads = [...unstarted];
    const isDirect = loads.some((load) => load.isDirect);
    if (policy.backgroundRefresh && steps.every((step) => step.value !== NO_VALUE)) {
      this.#signal.throwIfAborted();
      if (!context.backgroundSlots.tryTake()) return;
      unstarted.clear();
      return this.#refreshInBackground(loads);
    }
    const slots = isDirect ? await this.#takeDirectSlot() : undefined;
    if (isDirect && !slots) {
      for (const { want, value } of steps) if (value === NO_VALUE) this.#shedKey(want, 0);
      return;
    }
    if (this.#signal.aborted) slots?.release();
    this.#signal.throwIfAborted();
    unstarted.clear();
    const started = performance.now();
    await runLoader(this.#job, loads, this.#signal, () => slots?.release());
    this.#deadline += performance.now() - started; // A caller's own load is no wait.
    for (const step of steps) if (step.load) this.#useOutcome(step, await step.load.outcome);
  }

  /** Gives the place to return it to. Inside a direct load, every other slot may be waiting too. */
  async #takeDirectSlot(): Promise<Slots | undefined> {
    const { context } = this.#job;
    if (context.directSlots.tryTake()) return context.directSlots;
    const slots = lentSlots(context).at(-1) ?? context.directSlots;
    return (await slots.take(this.#deadline, this.#signal)) ? slots : undefined;
  }

  #refreshInBackground(loads: Load[]): void {
    const { lifetime, backgroundSlots, reporter } = this.#job.context;
    const refresh = async (signal: AbortSignal): Promise<void> => {
      await runLoader(this.#job, loads, signal, () => backgroundSlots.release());
      for (const load of loads) {
        const outcome = await load.outcome;
        if ("error" in outcome) reporter.warn("a refresh failed", load.key, outcome.error);
      }
    };
    lifetime.run(undefined, refresh).catch(ignore); // It rejects only when the cache closes.
  }

  async #follow(step: Step): Promise<void> {
    const { want, load, answer } = step;
    if (!load) return;
    const started = performance.now();
    const outcome = await before(this.#deadline, abortable(load.outcome, this.#signal));
    this.#countWait(want, started);
    if (outcome === TIMED_OUT) this.#shedKey(want, answer.ms);
    else this.#useOutcome(step, outcome);
  }

  /** A key that this leaves pending is read again in the next round. */
  #useOutcome({ want, leads, value }: Step, outcome: Outcome): void {
    const { context, policy } = this.#job;
    switch (outcome.kind) {
      case "row":
        return this.#finish(want, decodeShared(policy.codec, outcome.bytes));
      case "uncached":
        want.alone = true;
        return leads ? this.#finish(want, outcome.result()) : undefined;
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
    want.reader = new DirectReader(key, lentSlots(context).length);
  }

  #finish(want: Want, value: unknown): void {
    this.#pending.delete(want);
    this.#results.set(want.key, value);
  }

  #shedKey(want: Want, retryAfterMs: number): void {
    this.#pending.delete(want);
    this.#shed.set(want.key, new ShedError(retryAfterMs / 1000));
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
