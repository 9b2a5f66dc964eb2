import type { Adapter, Command, Connection, Primary } from "../clients/adapter.js";
import { replyCode } from "../errors.js";
import type { Key } from "../key.js";
import { abortable, withResolvers } from "../signals.js";

const IDLE_MS = 30_000;
/** How long past the end of its wait a reply may take, before the connection counts as dead. */
const GRACE_MS = 5000;
/** How long to do without new connections after one has failed. */
const REST_MS = 1000;
const REDIRECTS = ["MOVED", "ASK", "TRYAGAIN"];

export interface Wait {
  readonly key: Key;
  readonly ms: number;
  /** Gives the command, for a wait that may be shorter than `ms`. */
  readonly command: (ms: number) => Command;
  readonly maxConnections: number;
  /** Without it, the wait does not queue. */
  readonly queueing?: Queueing;
  /** Ends the wait by closing its connection. */
  readonly signal: AbortSignal;
}

/** How a wait queues for a connection when all are taken. */
export interface Queueing {
  /** The wait with the lowest goes first. */
  readonly rank: number;
  /** Resolves when it is time to leave the queue. */
  readonly pause: () => Promise<void>;
}

export interface Waited {
  readonly reply: unknown;
  /** Whether the reply came well before the wait was over. */
  readonly early: boolean;
}

interface Queued {
  /** Undefined outside a cluster, where any connection will do. */
  readonly primary: string | undefined;
  readonly rank: number;
  readonly serve: () => void;
}

interface Pooled {
  readonly primary: string;
  readonly connection: Connection;
  idleTimer?: NodeJS.Timeout | undefined;
}

/**
 * Connections for commands with `WAIT`, which would stall all else on the application's own.
 * They follow no redirect and no failover: after any trouble the caller asks again through the
 * application's client, which does.
 */
export class WaitPool {
  readonly #adapter: Adapter;
  readonly #all = new Set<Pooled>();
  readonly #queue = new Set<Queued>();
  #restUntil = 0;

  constructor(adapter: Adapter) {
    this.#adapter = adapter;
  }

  /** Gives undefined if no connection is to be had, or the key has moved. */
  async send(wait: Wait): Promise<Waited | undefined> {
    const limit = wait.maxConnections;
    if (limit === 0 || performance.now() < this.#restUntil) return undefined;
    if (this.#isExhausted(limit) && !(await this.#awaitTurn(wait))) return undefined;
    const primary = await abortable(this.#adapter.primaryOf(wait.key), wait.signal);
    if (!primary) return undefined;
    let pooled = this.#take(primary, limit);
    if (!pooled && (await this.#awaitTurn(wait, primary.id))) pooled = this.#take(primary, limit);
    if (!pooled) return undefined;

    const ms = Math.min(wait.ms, primary.timeout / 2);
    const started = performance.now();
    const silence = withResolvers<never>();
    const watchdog = setTimeout(() => silence.reject(new Error("no reply")), ms + GRACE_MS).unref();
    try {
      const replied = Promise.race([pooled.connection.send(wait.command(ms)), silence.promise]);
      const reply = await abortable(replied, wait.signal);
      this.#putBack(pooled);
      return { reply, early: performance.now() - started < ms / 2 };
    } catch (error) {
      if (REDIRECTS.includes(replyCode(error) ?? "")) {
        this.#putBack(pooled);
        return undefined;
      }
      this.#drop(pooled);
      if (wait.signal.aborted) this.#serveNext(pooled.primary);
      else this.#restUntil = performance.now() + REST_MS;
      throw error;
    } finally {
      clearTimeout(watchdog);
    }
  }

  closeIdle(): void {
    for (const pooled of this.#all) if (pooled.idleTimer) this.#drop(pooled);
  }

  /** Spares the search for the primary, which can cost a command, when it is of no use. */
  #isExhausted(limit: number): boolean {
    if (this.#adapter.isCluster || this.#all.size < limit) return false;
    return ![...this.#all].some((pooled) => pooled.idleTimer);
  }

  /** Only a parked read is passed a lock or handed a value, so no key may be passed over. */
  async #awaitTurn({ queueing, signal }: Wait, primary?: string): Promise<boolean> {
    if (!queueing) return false;
    const { promise, resolve } = withResolvers<boolean>();
    const queued = { primary, rank: queueing.rank, serve: () => resolve(true) };
    this.#queue.add(queued);
    void queueing.pause().then(() => resolve(false));
    try {
      return await abortable(promise, signal);
    } finally {
      this.#queue.delete(queued);
    }
  }

  #serveNext(primary: string): void {
    let next: Queued | undefined;
    for (const queued of this.#queue) {
      const fits = (queued.primary ?? primary) === primary;
      if (fits && queued.rank < (next?.rank ?? Infinity)) next = queued;
    }
    if (next && this.#queue.delete(next)) next.serve();
  }

  #take(primary: Primary, limit: number): Pooled | undefined {
    let taken = 0;
    for (const pooled of this.#all) {
      if (pooled.primary !== primary.id) continue;
      if (!pooled.idleTimer) taken++;
      else if (!pooled.connection.isOpen) this.#drop(pooled);
      else {
        clearTimeout(pooled.idleTimer);
        pooled.idleTimer = undefined;
        return pooled;
      }
    }
    if (taken >= limit) return undefined;
    const pooled = { primary: primary.id, connection: primary.connect() };
    this.#all.add(pooled);
    return pooled;
  }

  #putBack(pooled: Pooled): void {
    pooled.idleTimer = setTimeout(() => this.#drop(pooled), IDLE_MS).unref();
    this.#serveNext(pooled.primary);
  }

  #drop(pooled: Pooled): void {
    clearTimeout(pooled.idleTimer);
    this.#all.delete(pooled);
    pooled.connection.destroy();
  }
}
