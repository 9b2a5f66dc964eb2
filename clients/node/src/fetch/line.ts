import type { Context } from "../context.js";
import type { Policy } from "../options.js";
import type { Server } from "../server/server.js";
import { backOff, onAbort } from "../signals.js";
import { ABANDONED, Load } from "./load.js";
import { Lock, UNLOCK } from "./lock.js";
import { watch } from "./patience.js";
import { MISS, type Answer, type Read, type Reader } from "./reader.js";

const LONGEST_WAIT_MS = 10_000;
const OVERDUE_WAIT_MS = 1000;
const LONGEST_PAUSE_MS = 100;

/** Times are on the clock of `performance.now`. */
export interface Caller {
  readonly context: Context;
  readonly policy: Policy;
  /** It may share any read that is sent after this. */
  readonly began: number;
  /** When its transaction began, if it is in one. */
  readonly view: number | undefined;
  /** The end of its `maxWait`. */
  readonly deadline: number;
  /** Whether it must stop waiting. Undefined if it does not wait at all. */
  readonly mustStop: ((isLoadingHere: boolean) => boolean) | undefined;
  readonly batch: string | undefined;
  readonly signal: AbortSignal;
}

/** What a caller leaves the line with. `busy` means that it could not wait any longer. */
export interface Turn {
  /** The same object for all who shared the read. */
  readonly answer: Answer;
  /** The load that the read has won. */
  readonly load: Load | undefined;
  /** Whether this caller is the one to run that load, and so must end it. */
  readonly leads: boolean;
  /** Whether the key was busy while the caller was in line. */
  readonly waited: boolean;
}

interface Place {
  readonly caller: Caller;
  readonly resolve: (turn: Turn) => void;
  readonly reject: (error: unknown) => void;
  readonly stopListening: () => void;
  /** Set once the key has been busy. */
  unwatch: (() => void) | undefined;
}

/** When the view of a caller began, if it loads at this time. */
function viewAt({ view, policy }: Caller, time: number): number {
  return (view ?? time) - policy.lag;
}

function ageAt({ view, policy }: Caller, time: number): number {
  return time - (view ?? time) + policy.lag;
}

/** Whether a row that was read in this view is as new as one that the caller had loaded. */
function isNewEnough(view: number, caller: Caller): boolean {
  return viewAt(caller, caller.began) <= view;
}

function newestOf(places: Iterable<Place>, time: number): Place | undefined {
  let newest;
  for (const place of places) {
    if (!newest || viewAt(place.caller, time) > viewAt(newest.caller, time)) newest = place;
  }
  return newest;
}

/**
 * The callers in this process that want one key. It has one locking read in flight at a time, and
 * gives its answer only to callers that began before it was sent: the rest stay for the next. The
 * caller with the newest view loads, so its row is new enough for all who share it.
 */
class Line {
  readonly #reader: Reader;
  readonly #onUnused: () => void;
  readonly #places = new Set<Place>();
  /** Each with the time when its read was sent, and its loader's view. */
  #loads: { load: Load; sent: number; view: number }[] = [];
  /** The last answer, for as long as it is `busy`. */
  #busy: Answer | undefined;
  #reading: Promise<void> | undefined;
  #pause: AbortController | undefined;
  #wait: AbortController | undefined;

  constructor(reader: Reader, onUnused: () => void) {
    this.#reader = reader;
    this.#onUnused = onUnused;
  }

  join(caller: Caller): Promise<Turn> {
    // No fill will serve a caller that comes late for a direct load, so it shares that if it may.
    const { load } = (this.#reader.isDirect && this.#shareable(caller)) || {};
    const answer = load ? MISS : !caller.mustStop && this.#busy;
    if (answer) return Promise.resolve({ answer, load, leads: false, waited: false });
    return new Promise((resolve, reject) => {
      const { signal } = caller;
      const stopListening = onAbort(signal, () => this.#fail(place, signal.reason));
      const place: Place = { caller, resolve, reject, stopListening, unwatch: undefined };
      this.#places.add(place);
      if (this.#busy) this.#hold(place, this.#busy);
      this.#reading ??= this.#readUntilEmpty();
    });
  }

  /** If no caller is left, stops waiting, and resolves once any token is back. */
  async stopIfDeserted(): Promise<void> {
    if (this.#places.size > 0) return;
    this.#wait?.abort();
    this.#pause?.abort();
    await this.#reading;
  }

  #shareable(caller: Caller): { load: Load } | undefined {
    return this.#loads.find(
      ({ load, sent, view }) => caller.began < sent && isNewEnough(view, caller) && !load.isHung,
    );
  }

  readonly #isLoading = (): boolean => this.#loads.some(({ load }) => !load.isHung);

  async #readUntilEmpty(): Promise<void> {
    await undefined; // Lets the rest of a burst of callers join first.
    let pauses = 0;
    let mayWait = true;
    for (;;) {
      const sent = performance.now();
      const caller = newestOf(this.#places, sent)?.caller;
      if (!caller) break;
      const read = { batch: caller.batch, lag: ageAt(caller, sent), isLoading: this.#isLoading };
      const isWait: boolean = this.#busy !== undefined && mayWait;
      let pausing: Promise<void> | undefined;
      const pause = (): Promise<void> => (pausing ??= this.#backOff(pauses++));
      try {
        const answer: Answer | undefined = await (isWait
          ? this.#waitInServer(read, pause)
          : this.#reader.read(read));
        const unused = answer && this.#deliver(answer, sent, caller);
        if (unused) await unused.unlock(UNLOCK.unused, ABANDONED);
        mayWait = answer !== undefined;
        // No connection was free, or the server would not park another client.
        if (isWait && this.#busy && !answer?.parked) await pause();
      } catch (error) {
        this.#busy = undefined;
        for (const place of this.#places) if (place.caller.began < sent) this.#fail(place, error);
      }
    }
    this.#busy = undefined;
    this.#reading = undefined;
    this.#dropIfUnused();
  }

  #waitInServer(read: Read, pause: () => Promise<void>): Promise<Answer | undefined> {
    let [rank, last] = [Infinity, 0];
    for (const { caller } of this.#places) {
      rank = Math.min(rank, caller.began);
      last = Math.max(last, caller.deadline);
    }
    const left = last - performance.now();
    const time = left > 0 ? Math.min(left, LONGEST_WAIT_MS) : OVERDUE_WAIT_MS;
    this.#wait = new AbortController();
    return this.#reader.wait(read, time, { rank, pause }, this.#wait.signal);
  }

  async #backOff(attempt: number): Promise<void> {
    if (this.#places.size === 0) return;
    this.#pause = new AbortController();
    await backOff(attempt, LONGEST_PAUSE_MS, this.#pause.signal);
  }

  /** Returns the load that the answer grants, if nobody is left to run it. */
  #deliver(answer: Answer, sent: number, sender: Caller): Load | undefined {
    this.#busy = answer.status === "busy" ? answer : undefined;
    if (this.#busy) {
      for (const place of this.#places) this.#hold(place, answer);
      return undefined;
    }
    const entitled = [];
    for (const place of this.#places) {
      if (place.caller.began >= sent) continue;
      if (!answer.isHandedOver || isNewEnough(viewAt(sender, sent), place.caller))
        entitled.push(place);
    }
    const isGranted = answer.token || answer.status === "miss";
    const leader = isGranted ? newestOf(entitled, sent) : undefined;
    const load = isGranted ? this.#startLoad(answer, sent, leader?.caller ?? sender) : undefined;
    for (const place of entitled) this.#leave(place, answer, load, place === leader);
    return leader ? undefined : load;
  }

  #startLoad({ token, floor = null }: Answer, sent: number, leader: Caller): Load {
    const { key } = this.#reader;
    const now = performance.now();
    const limit = now + leader.policy.maxLoad;
    const lock = token ? new Lock(leader.context, key, token, limit) : undefined;
    const load = new Load(key, floor, lock, ageAt(leader, now), limit);
    this.#loads.push({ load, sent, view: viewAt(leader, sent) });
    load.onEnd = () => {
      this.#loads = this.#loads.filter((each) => each.load !== load);
      this.#pause?.abort();
      this.#dropIfUnused();
    };
    return load;
  }

  /** `maxWait` bounds the wait for another's load, not the wait for Redis's first answer. */
  #hold(place: Place, busy: Answer): void {
    const { deadline, mustStop } = place.caller;
    if (!mustStop) return this.#leave(place, busy);
    place.unwatch ??= watch(deadline, () => {
      if (this.#busy && mustStop(this.#isLoading())) this.#leave(place, this.#busy);
    });
  }

  #leave(place: Place, answer: Answer, load?: Load, leads = false): void {
    this.#remove(place);
    place.resolve({ answer, load, leads, waited: place.unwatch !== undefined });
  }

  #fail(place: Place, error: unknown): void {
    this.#remove(place);
    place.reject(error);
  }

  #remove(place: Place): void {
    this.#places.delete(place);
    place.stopListening();
    place.unwatch?.();
  }

  #dropIfUnused(): void {
    if (!this.#reading && this.#loads.length === 0) this.#onUnused();
  }
}

/** The lines of all the caches on one client. */
export class Lines {
  static readonly #byServer = new WeakMap<Server, Lines>();
  readonly #lines = new Map<unknown, Line>();

  static of(server: Server): Lines {
    let lines = this.#byServer.get(server);
    if (!lines) this.#byServer.set(server, (lines = new Lines()));
    return lines;
  }

  /** A caller that is `alone` shares its read with nobody. */
  join(reader: Reader, caller: Caller, alone: boolean): Promise<Turn> {
    caller.signal.throwIfAborted();
    const id = alone ? Symbol() : reader.id;
    let line = this.#lines.get(id);
    if (!line) this.#lines.set(id, (line = new Line(reader, () => this.#lines.delete(id))));
    return line.join(caller);
  }

  async stopDeserted(): Promise<void> {
    await Promise.all([...this.#lines.values()].map((line) => line.stopIfDeserted()));
  }
}
