// The local cache. A value that the application's client has just served is read again, in the
// background, on a connection whose keys the server tracks. It is kept only if it is the same. So no
// caller waits for that connection, and a row that was handed over or refused is never a copy.

import type { Adapter, Connection } from "../clients/adapter.js";
import type { Stored } from "../codec.js";
import { isRedirect } from "../errors.js";
import type { Reporter } from "../events.js";
import { idOf, type Key } from "../key.js";
import { before } from "../timers.js";

/** How long a read may take, and how long to make no copies after one has failed. */
const PATIENCE_MS = 5000;
/** A primary's connections are replaced this often, since it may have been cut off and deposed. */
const TRACKING_MS = 600_000;

/** A reader, and the listener to which the server reports changes of the reader's keys. */
type Tracker = readonly [reader: Connection, listener: Connection];

interface Copy {
  readonly stored: Stored | null;
  /** A logical expiry changes nothing in the key, so no message announces it. */
  readonly freshUntil: number;
  readonly keptUntil: number;
  readonly tracker: Tracker;
  wasUsed: boolean;
}

const open = new Set<Copies>();

/** Drops this process's copies of a key, or all, without waiting for the server's message. */
export function forgetCopies(name: Key | undefined): void {
  for (const copies of open) copies.forget(name);
}

export class Copies {
  readonly #adapter: Adapter;
  readonly #reporter: Reporter;
  readonly #limits: { size: number; maxAge: number };
  readonly #copies = new Map<string, Copy>();
  readonly #trackers = new Map<string, Tracker>();
  /** One read is in flight at a time: a key that is hot will soon have its turn. */
  #reading: { readonly id: string; isOutdated: boolean } | undefined;
  #restUntil = 0;

  constructor(adapter: Adapter, reporter: Reporter, limits: { size: number; maxAge: number }) {
    this.#adapter = adapter;
    this.#reporter = reporter;
    this.#limits = limits;
    open.add(this);
  }

  /** Gives what is stored, or undefined if no copy stays fresh for `margin`. */
  get(name: Key, margin: number): Stored | null | undefined {
    const [copy, now] = [this.#copies.get(idOf(name)), performance.now()];
    if (!copy || !isUp(copy.tracker) || now >= copy.keptUntil) return undefined;
    copy.wasUsed = true;
    return now + margin < copy.freshUntil ? copy.stored : undefined;
  }

  /** Tries to make a copy of what Redis has served as fresh. */
  keep(name: Key, stored: Stored | null): void {
    if (this.#reading || performance.now() < this.#restUntil) return;
    if (this.get(name, 0) !== undefined) return; // Its caller could not use the copy.
    this.#reading = { id: idOf(name), isOutdated: false };
    const node = this.#adapter.nodeOf(name);
    before(performance.now() + PATIENCE_MS, this.#copy(node, name, stored), false)
      .catch((error) => {
        if (isRedirect(error) || !open.has(this)) return;
        this.#reporter.warn("the local cache has no tracking", name, error);
        this.#restUntil = performance.now() + PATIENCE_MS;
        end(this.#trackers.get(node));
      })
      .finally(() => (this.#reading = undefined));
  }

  forget(name: Key | undefined): void {
    const id = name && idOf(name);
    if (id === undefined) this.#copies.clear();
    else this.#copies.delete(id);
    // A change's message can overtake the reply that it outdates.
    if (this.#reading) this.#reading.isOutdated ||= id === undefined || id === this.#reading.id;
  }

  close(): void {
    open.delete(this);
    this.#restUntil = Infinity;
    this.#reading = undefined;
    this.#trackers.forEach(end);
    this.#copies.clear();
  }

  async #copy(node: string, name: Key, stored: Stored | null): Promise<void> {
    const reading = this.#reading;
    const known = this.#trackers.get(node);
    const tracker = known && isUp(known) ? known : await this.#track(node, name);
    const sent = performance.now();
    const reply = await tracker[0].send(["CACHE.GET", name, "WITHTTL"]);
    const [status, bytes, , ms] = reply as [Buffer, Buffer | null, null, number | string];
    const isSame = stored === null ? bytes === null : bytes?.equals(Buffer.from(stored));
    const isCurrent = reading === this.#reading && !reading?.isOutdated;
    if (!["hit", "absent"].includes(`${status}`) || !isSame || !isCurrent) return;
    const freshUntil = Number(ms) < 0 ? Infinity : sent + Number(ms);
    const keptUntil = sent + this.#limits.maxAge;
    // A client's Buffer is part of a larger one, which a copy must not keep alive.
    const own = Buffer.isBuffer(stored) ? Buffer.from(stored) : stored;
    this.#makeRoom();
    this.#copies.set(idOf(name), { stored: own, freshUntil, keptUntil, tracker, wasUsed: false });
  }

  /** The oldest copy goes, but one that was used since its last turn gets a second chance. */
  #makeRoom(): void {
    for (const [id, copy] of this.#copies) {
      if (this.#copies.size < this.#limits.size) return;
      this.#copies.delete(id);
      if (copy.wasUsed) this.#copies.set(id, { ...copy, wasUsed: false });
    }
  }

  async #track(node: string, name: Key): Promise<Tracker> {
    const reading = this.#reading;
    const primary = await this.#adapter.primaryOf(name);
    if (!primary) throw new Error("the client cannot be duplicated, or may not send CLIENT INFO");
    if (reading !== this.#reading) throw new Error("the read was given up");
    const tracker = [primary.connect(), primary.connect()] as const;
    const [reader, listener] = tracker;
    end(this.#trackers.get(node));
    this.#trackers.set(node, tracker);
    setTimeout(end, TRACKING_MS, tracker).unref();
    const id = await listener.send(["CLIENT", "ID"]);
    await listener.subscribe("__redis__:invalidate", (names) => {
      for (const each of names ?? [undefined]) this.forget(each);
    });
    await reader.send(["CLIENT", "TRACKING", "ON", "REDIRECT", `${id}`]);
    return tracker;
  }
}

/** Once either connection has closed, messages may have been lost, so its copies count for nothing. */
function isUp([reader, listener]: Tracker): boolean {
  return reader.isOpen() && listener.isOpen();
}

function end(tracker: Tracker | undefined): void {
  tracker?.forEach((connection) => connection.destroy());
}
