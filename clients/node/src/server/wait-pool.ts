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
  /** Ends the wait by closing its connection. */
  readonly signal: AbortSignal;
}

export interface Waited {
  readonly reply: unknown;
  /** Whether the reply came well before the wait was over. */
  readonly early: boolean;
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
  #restUntil = 0;

  constructor(adapter: Adapter) {
    this.#adapter = adapter;
  }

  /** Gives undefined if no connection is to be had, or the key has moved. */
  async send(wait: Wait): Promise<Waited | undefined> {
    if (this.#isExhausted(wait.maxConnections)) return undefined;
    const primary = await abortable(this.#adapter.primaryOf(wait.key), wait.signal);
    const pooled = primary && this.#take(primary, wait.maxConnections);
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
      if (!wait.signal.aborted) this.#restUntil = performance.now() + REST_MS;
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
    if (limit === 0 || performance.now() < this.#restUntil) return true;
    if (this.#adapter.isCluster || this.#all.size < limit) return false;
    return ![...this.#all].some((pooled) => pooled.idleTimer);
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
  }

  #drop(pooled: Pooled): void {
    clearTimeout(pooled.idleTimer);
    this.#all.delete(pooled);
    pooled.connection.destroy();
  }
}
