import type { Adapter, Command, Connection, Primary } from "../clients/adapter.js";
import { isRedirect } from "../errors.js";
import { abortable } from "../signals.js";
import { Slots } from "../slots.js";
import { before } from "../timers.js";

const IDLE_MS = 30_000;
/** How long past the end of its wait a reply may take, before the connection counts as dead. */
const GRACE_MS = 5000;
/** How long to do without new connections after one has failed. */
const REST_MS = 1000;

export interface Wait {
  readonly ms: number;
  /** Ends the wait by closing its connection. */
  readonly signal: AbortSignal;
  /** When all connections are taken, the wait with the lowest gets the next. */
  readonly rank?: number;
  /** Resolves when it is time to stop queueing for one. */
  readonly pause?: () => Promise<void>;
}

interface Waited {
  readonly reply: unknown;
  /** Whether the reply came at the end of the wait, and not well before. */
  readonly parked: boolean;
}

/**
 * Connections for commands with `WAIT`, which would stall all else on the application's own.
 * They follow no redirect and no failover: after any trouble the caller asks again through the
 * application's client, which does.
 */
export class WaitPool {
  readonly #adapter: Adapter;
  readonly #limit: number;
  readonly #slots = new Map<string, Slots>();
  readonly #idle = new Map<Connection, { primary: string; timer: NodeJS.Timeout }>();
  #restUntil = 0;

  /** It opens at most `limit` connections to each node. */
  constructor(adapter: Adapter, limit: number) {
    this.#adapter = adapter;
    this.#limit = limit;
  }

  /** Adds `WAIT` to a command. Gives undefined if no connection is free, or the key has moved. */
  async send(command: Command, wait: Wait): Promise<Waited | undefined> {
    if (performance.now() < this.#restUntil) return undefined;
    const node = this.#adapter.nodeOf(command[1]);
    const slots = this.#slots.get(node) ?? new Slots(this.#limit);
    this.#slots.set(node, slots);
    // Only a parked read is passed a lock or handed a value, so no key may be passed over.
    const queue = (turn: Promise<void>): Promise<void> => Promise.race([turn, wait.pause?.()]);
    if (!(await slots.take(queue, wait.rank))) return undefined;
    try {
      const primary = await abortable(this.#adapter.primaryOf(command[1]), wait.signal);
      return primary && (await this.#sendTo(primary, command, wait));
    } finally {
      slots.release();
    }
  }

  closeIdle(): void {
    for (const connection of this.#idle.keys()) this.#drop(connection);
  }

  async #sendTo(primary: Primary, command: Command, wait: Wait): Promise<Waited | undefined> {
    const connection = this.#takeIdle(primary) ?? primary.connect();
    const time = Math.ceil(Math.min(wait.ms, primary.timeout / 2));
    const started = performance.now();
    let waited;
    try {
      const sent = abortable(connection.send([...command, "WAIT", `${time}ms`]), wait.signal);
      const reply = await before(started + time + GRACE_MS, sent, false);
      waited = { reply, parked: performance.now() - started >= time / 2 };
    } catch (error) {
      if (!isRedirect(error)) {
        connection.destroy();
        if (!wait.signal.aborted) this.#restUntil = performance.now() + REST_MS;
        throw error;
      }
    }
    const timer = setTimeout(() => this.#drop(connection), IDLE_MS).unref();
    this.#idle.set(connection, { primary: primary.id, timer });
    return waited;
  }

  #takeIdle({ id }: Primary): Connection | undefined {
    for (const [connection, { primary, timer }] of this.#idle) {
      if (primary !== id || !connection.isOpen()) continue;
      clearTimeout(timer);
      this.#idle.delete(connection);
      return connection;
    }
    return undefined;
  }

  #drop(connection: Connection): void {
    clearTimeout(this.#idle.get(connection)?.timer);
    this.#idle.delete(connection);
    connection.destroy();
  }
}
