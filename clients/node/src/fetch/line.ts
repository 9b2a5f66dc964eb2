import type { Server } from "../server/server.js";
import { at, backOff, onAbort } from "../signals.js";
import type { Context } from "./context.js";
import { ABANDONED, type Load } from "./load.js";
import type { Answer, Reader } from "./reader.js";

const LONGEST_WAIT_MS = 10_000;
const LONGEST_PAUSE_MS = 100;

let readsSent = 0;

/** Marks the moment at which a call begins. It may share any read that is sent from then on. */
export function now(): number {
  return readsSent;
}

export interface Caller {
  readonly context: Context;
  /** From `now`. */
  readonly began: number;
  /** When to stop waiting for another's load. */
  readonly deadline: number;
  /** Whether to wait at all. */
  readonly patient: boolean;
  readonly batch: string | undefined;
  readonly maxLoad: number;
  readonly signal: AbortSignal;
}

/** What a caller leaves the line with. `busy` means that it could not wait any longer. */
export interface Turn {
  /** The same object for all who shared the read. */
  readonly answer: Answer;
  /** The load that the read has won. */
  readonly load?: Load | undefined;
  /** Whether this caller is the one to run that load, and so must end it. */
  readonly leads?: boolean;
  /** Whether the key was busy while the caller was in line. */
  readonly waited: boolean;
}

interface Place {
  readonly caller: Caller;
  waited: boolean;
  isOverdue: boolean;
  leave(turn: Omit<Turn, "waited">): void;
  fail(error: unknown): void;
}

/**
 * The callers in this process that want one key. It has one locking read in flight at a time, and
 * gives its answer only to callers that began before it was sent: the rest stay for the next.
 */
export class Line {
  readonly #reader: Reader;
  readonly #onUnused: () => void;
  readonly #places = new Set<Place>();
  /** The last answer, for as long as it is `busy`. */
  #busy: Answer | undefined;
  #reading: Promise<void> | undefined;
  #loads = 0;
  #pause: AbortController | undefined;
  #wait: AbortController | undefined;

  constructor(reader: Reader, onUnused: () => void) {
    this.#reader = reader;
    this.#onUnused = onUnused;
  }

  join(caller: Caller): Promise<Turn> {
    const { signal, patient, deadline } = caller;
    if (this.#busy && !patient) return Promise.resolve({ answer: this.#busy, waited: false });
    return new Promise((resolve, reject) => {
      const remove = (): void => {
        this.#places.delete(place);
        clearTimeout(timer);
        stopListening();
      };
      const place: Place = {
        caller,
        waited: this.#busy !== undefined,
        isOverdue: !patient || deadline <= performance.now(),
        leave(turn) {
          remove();
          resolve({ ...turn, waited: place.waited });
        },
        fail(error) {
          remove();
          reject(error);
        },
      };
      // The deadline bounds the wait for another's load, not the wait for Redis's first answer.
      const expire = (): void => {
        place.isOverdue = true;
        if (this.#busy) place.leave({ answer: this.#busy });
      };
      const timer = patient ? at(deadline, expire) : undefined;
      const stopListening = onAbort(signal, () => place.fail(signal.reason));
      this.#places.add(place);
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

  async #readUntilEmpty(): Promise<void> {
    await undefined; // Lets the rest of a burst of callers join first.
    let pauses = 0;
    let mayWait = true;
    for (let [first] = this.#places; first; [first] = this.#places) {
      const { caller } = first;
      const sent = ++readsSent;
      const isWait: boolean = this.#busy !== undefined && mayWait;
      let pausing: Promise<void> | undefined;
      const pause = (): Promise<void> => (pausing ??= this.#backOff(pauses++));
      try {
        const answer: Answer | undefined = await (isWait
          ? this.#waitInServer(caller, pause)
          : this.#reader.read(caller.batch, () => this.#loads > 0));
        if (answer) await this.#deliver(answer, sent, caller);
        mayWait = answer !== undefined;
        // No connection was free, or the server would not park another client.
        if (isWait && this.#busy && !answer?.parked) await pause();
      } catch (error) {
        this.#busy = undefined;
        for (const place of this.#entitledTo(sent)) place.fail(error);
      }
    }
    this.#busy = undefined;
    this.#reading = undefined;
    this.#dropIfUnused();
  }

  #waitInServer({ batch, began }: Caller, pause: () => Promise<void>): Promise<Answer | undefined> {
    let last = 0;
    for (const { caller } of this.#places) last = Math.max(last, caller.deadline);
    const time = Math.min(Math.max(last - performance.now(), 1), LONGEST_WAIT_MS);
    this.#wait = new AbortController();
    return this.#reader.wait(batch, time, { rank: began, pause }, this.#wait.signal);
  }

  async #backOff(attempt: number): Promise<void> {
    if (this.#places.size === 0) return;
    this.#pause = new AbortController();
    await backOff(attempt, LONGEST_PAUSE_MS, this.#pause.signal);
  }

  async #deliver(answer: Answer, sent: number, sender: Caller): Promise<void> {
    const entitled = this.#entitledTo(sent);
    this.#busy = answer.status === "busy" ? answer : undefined;
    if (this.#busy) {
      for (const place of this.#places) {
        place.waited = true;
        const mayLeave = place.caller.began < sent || !place.caller.patient;
        if (place.isOverdue && mayLeave) place.leave({ answer });
      }
      return;
    }
    const [leader] = entitled;
    const { context, maxLoad } = leader?.caller ?? sender;
    const load = answer.startLoad?.(context, maxLoad);
    if (load) this.#watch(load);
    for (const place of entitled) place.leave({ answer, load, leads: !!load && place === leader });
    if (!leader) await load?.unlock("unused", ABANDONED);
  }

  #entitledTo(sent: number): Place[] {
    return [...this.#places].filter(({ caller }) => caller.began < sent);
  }

  #watch(load: Load): void {
    this.#loads++;
    void load.outcome.then(() => {
      this.#loads--;
      this.#pause?.abort();
      this.#dropIfUnused();
    });
  }

  #dropIfUnused(): void {
    if (!this.#reading && this.#loads === 0) this.#onUnused();
  }
}

/** The lines of all the caches on one client. */
export class Lines {
  static readonly #byServer = new WeakMap<Server, Lines>();
  readonly #lines = new Map<unknown, Line>();

  static of(server: Server): Lines {
    const lines = this.#byServer.get(server) ?? new Lines();
    this.#byServer.set(server, lines);
    return lines;
  }

  /** A caller that is `alone` shares its read with nobody. */
  async join(reader: Reader, caller: Caller, alone: boolean): Promise<Turn> {
    caller.signal.throwIfAborted();
    const id = alone ? Symbol() : reader.id;
    const line = this.#lines.get(id) ?? new Line(reader, () => this.#lines.delete(id));
    this.#lines.set(id, line);
    return line.join(caller);
  }

  async stopDeserted(): Promise<void> {
    await Promise.all([...this.#lines.values()].map((line) => line.stopIfDeserted()));
  }
}
