import { setImmediate } from "node:timers/promises";
import { idOf } from "../key.js";
import type { Server } from "../server/server.js";
import { backOff, watch } from "../timers.js";
import type { Call } from "./call.js";
import { ageAt, Load, UNLOCK } from "./load.js";
import { bare, type Answer, type Read, type Reader } from "./reader.js";

const LONGEST_WAIT_MS = 10_000;
const OVERDUE_WAIT_MS = 1000;
const LONGEST_PAUSE_MS = 100;

/** One key of a call. */
export interface Caller {
  readonly call: Call;
  readonly reader: Reader;
  /** It may share any read that is sent after this. */
  readonly began: number;
  /** Whether it shares no read and no load. */
  readonly isAlone: boolean;
  /** Whether it loads without the server. Its line then grants one load at a time, with no token. */
  readonly isDirect: boolean;
  mustStop(isLoadingHere: boolean): boolean;
}

/** What a caller leaves the line with. `busy` means that it could not wait any longer. */
export interface Turn {
  /** The same object for all who shared the read. */
  readonly answer: Answer;
  /** The load that the read has won. */
  readonly load: Load | undefined;
  /** Whether this caller is the one to run that load, and so must end it. */
  readonly leads: boolean;
  /** Since when it has waited, if the key was busy. */
  readonly waitedSince?: number | undefined;
}

interface Place {
  readonly caller: Caller;
  readonly waits: boolean;
  readonly batch: string | undefined;
  readonly resolve: (turn: Turn) => void;
  readonly reject: (error: unknown) => void;
  /** Set once the key has been busy. */
  waiting: { since: number; unwatch: () => void } | undefined;
}

/** The lines of all the caches on each client. */
const allLines = new WeakMap<Server, Map<unknown, Line>>();

/** Stands in the key's line for an answer. Only if the caller `waits` does it stay on `busy`. */
export function join(caller: Caller, waits: boolean, batch?: string): Promise<Turn> {
  const { context, task } = caller.call;
  task.throwIfAborted();
  let lines = allLines.get(context.server);
  if (!lines) allLines.set(context.server, (lines = new Map()));
  const id = lineIdOf(caller);
  let line = lines.get(id);
  if (!line) lines.set(id, (line = new Line(caller, () => lines.delete(id))));
  return line.join(caller, waits, batch);
}

/**
 * A direct load is shared only by callers that are inside as many loaders, and alike in a transaction
 * or not. Any other might be waiting for a slot, a key or a connection that one of them holds.
 */
function lineIdOf({ call, reader, isAlone, isDirect }: Caller): unknown {
  if (isAlone) return Symbol();
  if (!isDirect) return reader.id;
  return `direct ${call.scope.frames.length} ${call.view !== undefined} ${idOf(reader.key)}`;
}

/** Stops the waits that no caller is left for, and resolves once any token of theirs is back. */
export async function stopDesertedLines(server: Server): Promise<void> {
  await Promise.all([...(allLines.get(server) ?? [])].map(([, line]) => line.stopIfDeserted()));
}

/** When the view of a caller began, if it loads at this time. */
function viewAt({ call }: Caller, time: number): number {
  return (call.view ?? time) - call.policy.lag;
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
  readonly #isDirect: boolean;
  readonly #onUnused: () => void;
  readonly #places = new Set<Place>();
  /** Each with the time when its read was sent, and its loader's view. */
  #loads: { load: Load; sent: number; view: number }[] = [];
  /** The last answer, for as long as it is `busy`. */
  #busy: Answer | undefined;
  #reading: Promise<void> | undefined;
  #pause: AbortController | undefined;
  #wait: AbortController | undefined;

  constructor({ reader, isDirect }: Caller, onUnused: () => void) {
    this.#reader = reader;
    this.#isDirect = isDirect;
    this.#onUnused = onUnused;
  }

  join(caller: Caller, waits: boolean, batch: string | undefined): Promise<Turn> {
    // No fill will serve a caller that comes late for a direct load, so it shares that if it may.
    const load = this.#isDirect ? this.#shareable(caller) : undefined;
    if (load) return Promise.resolve({ answer: bare("miss"), load, leads: false });
    return new Promise((resolve, reject) => {
      const place: Place = { caller, waits, batch, resolve, reject, waiting: undefined };
      this.#places.add(place);
      caller.call.task.onAbort((reason) => this.#fail(place, reason));
      if (this.#busy) this.#hold(place, this.#busy);
      this.#reading ??= this.#readUntilEmpty();
    });
  }

  async stopIfDeserted(): Promise<void> {
    if (this.#places.size > 0) return;
    this.#wait?.abort();
    this.#pause?.abort();
    await this.#reading;
  }

  #shareable(caller: Caller): Load | undefined {
    return this.#loads.find(
      ({ load, sent, view }) => caller.began < sent && isNewEnough(view, caller) && !load.isHung,
    )?.load;
  }

  #isLoading(): boolean {
    return this.#loads.some(({ load }) => !load.isHung);
  }

  async #readUntilEmpty(): Promise<void> {
    await undefined; // Lets the rest of a burst of callers join first.
    for (let pauses = 0, mayWait = true; this.#places.size > 0;) {
      const sent = performance.now();
      const { caller: sender, batch } = newestOf(this.#places, sent) as Place;
      const read = { sent, batch, lag: ageAt(sender.call, sent) };
      const isWait: boolean = this.#busy !== undefined && mayWait;
      let pausing: Promise<void> | undefined;
      const pause = (): Promise<void> => (pausing ??= this.#backOff(pauses++));
      try {
        const answer: Answer | undefined = await this.#ask(read, isWait, pause);
        const unused = answer && this.#deliver(answer, sent, sender);
        if (unused) await unused.unlock(UNLOCK.unused);
        mayWait = answer !== undefined;
        // No connection was free, or the server would not park another client.
        if (isWait && this.#busy && !answer?.parked) await pause();
      } catch (error) {
        this.#busy = undefined;
        for (const place of this.#places) if (place.caller.began < sent) this.#fail(place, error);
      }
    }
    this.#busy = this.#reading = undefined;
    this.#dropIfUnused();
  }

  #ask(read: Read, isWait: boolean, pause: () => Promise<void>): Promise<Answer | undefined> {
    // The delay lets the other callers that have just been turned away join the line.
    if (this.#isDirect) return setImmediate().then(() => bare(this.#isLoading() ? "busy" : "miss"));
    if (!isWait) return this.#reader.read(read);
    let [rank, last] = [Infinity, 0];
    for (const { caller } of this.#places) {
      rank = Math.min(rank, caller.began);
      last = Math.max(last, caller.call.deadline);
    }
    const ms = last > read.sent ? Math.min(last - read.sent, LONGEST_WAIT_MS) : OVERDUE_WAIT_MS;
    this.#wait = new AbortController();
    return this.#reader.wait(read, { ms, rank, pause, signal: this.#wait.signal });
  }

  async #backOff(attempt: number): Promise<void> {
    if (this.#places.size === 0) return;
    this.#pause = new AbortController();
    await backOff(attempt, LONGEST_PAUSE_MS, this.#pause.signal);
  }

  /** Returns the load that the answer grants, if nobody is left to run it. */
  #deliver(answer: Answer, sent: number, sender: Caller): Load | undefined {
    this.#busy = answer.status === "busy" ? answer : undefined;
    const entitled = [];
    for (const place of this.#places) {
      const mayUse = !answer.isHandedOver || isNewEnough(viewAt(sender, sent), place.caller);
      if (this.#busy) this.#hold(place, answer);
      else if (place.caller.began < sent && mayUse) entitled.push(place);
    }
    const isGranted = answer.token || answer.status === "miss";
    const leader = isGranted ? newestOf(entitled, sent) : undefined;
    const load = isGranted ? this.#startLoad(answer, sent, leader?.caller ?? sender) : undefined;
    for (const place of entitled) this.#leave(place, answer, load, place === leader);
    return leader ? undefined : load;
  }

  #startLoad(answer: Answer, sent: number, leader: Caller): Load {
    const load = new Load(leader.call, this.#reader, answer, () => {
      this.#loads = this.#loads.filter((each) => each.load !== load);
      this.#pause?.abort();
      this.#dropIfUnused();
    });
    this.#loads.push({ load, sent, view: viewAt(leader, sent) });
    return load;
  }

  /** `maxWait` bounds the wait for another's load, not the wait for Redis's first answer. */
  #hold(place: Place, busy: Answer): void {
    const { caller, waits } = place;
    if (!waits) return this.#leave(place, busy);
    const check = (): void => {
      if (this.#busy && caller.mustStop(this.#isLoading())) this.#leave(place, this.#busy);
    };
    place.waiting ??= { since: performance.now(), unwatch: watch(caller.call.deadline, check) };
  }

  #leave(place: Place, answer: Answer, load?: Load, leads = false): void {
    this.#places.delete(place);
    place.waiting?.unwatch();
    place.resolve({ answer, load, leads, waitedSince: place.waiting?.since });
  }

  #fail(place: Place, error: unknown): void {
    this.#places.delete(place);
    place.waiting?.unwatch();
    place.reject(error);
  }

  #dropIfUnused(): void {
    if (!this.#reading && this.#loads.length === 0) this.#onUnused();
  }
}
