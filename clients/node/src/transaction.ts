import { randomUUID } from "node:crypto";
import { ignore, type Command } from "./clients/adapter.js";
import { ms } from "./duration.js";
import { isRedisFailure } from "./errors.js";
import type { Key } from "./key.js";
import { commandOf, merge, targetOf, uncommitted, type Change } from "./server/change.js";
import type { Server } from "./server/server.js";
import { before } from "./timers.js";

const OPEN_MS = 30_000;
const PROLONG_EVERY_MS = 10_000;
const MAX_DEFERRED = 1000;
/** How long Redis may hold up each step, since a client may have no timeout of its own. */
const PATIENCE_MS = 3000;

/** One call of `transaction`. The outermost has no parent. */
export interface Savepoint {
  readonly transaction: Transaction;
  readonly parent: Savepoint | undefined;
  hasFailed: boolean;
  hasEnded: boolean;
}

/** What a transaction has asked for one key or tag. */
interface Step {
  readonly savepoint: Savepoint;
  readonly server: Server;
  readonly change: Change;
  readonly put: Command | undefined;
}

interface Deferred {
  readonly savepoint: Savepoint;
  readonly name: Key;
  readonly fill: (batch: string) => Promise<void>;
}

/** The library's side of an application's transaction. No method rejects. */
export class Transaction {
  /** When its view of the database began, at the earliest. */
  readonly began = performance.now();
  /** Whether every call of `transaction` in it has said so. */
  isReadOnly = true;
  /** How many calls of `transaction` are running in it. */
  calls = 0;
  #id = "";
  /** For each key and tag, on any client: two may share their keys. */
  readonly #steps = new Map<string, Step[]>();
  readonly #deferred: Deferred[] = [];
  readonly #opening = new Set<Promise<unknown>>();
  #hasChangedTag = false;
  #mayOpen = true;
  #prolongs: NodeJS.Timeout | undefined;

  get hasWritten(): boolean {
    return !this.isReadOnly || this.#steps.size > 0;
  }

  /** Whether the cache may hold an older row for this key than the transaction sees. */
  hasChanged(name: Key): boolean {
    return this.#hasChangedTag || this.#steps.has(targetOf({ name }));
  }

  /** Opens a change, to be closed at the end. Gives the reply, or undefined if Redis has failed. */
  change(savepoint: Savepoint, server: Server, change: Change, put?: Command): Promise<unknown> {
    this.#hasChangedTag ||= change.isTag === true;
    this.#id ||= randomUUID();
    this.#prolongs ??= setInterval(this.#prolong, PROLONG_EVERY_MS).unref();
    const steps = this.#steps.get(targetOf(change)) ?? [];
    steps.push({ savepoint, server, change, put });
    this.#steps.set(targetOf(change), steps);
    return this.#open(server, steps);
  }

  /** Keeps a fill for after the commit. Returns false if it will not be made. */
  defer(savepoint: Savepoint, name: Key, fill: Deferred["fill"]): boolean {
    if (this.calls === 0 || this.hasChanged(name) || this.#deferred.length >= MAX_DEFERRED)
      return false;
    this.#deferred.push({ savepoint, name, fill });
    return true;
  }

  /** Closes the changes, and then makes the fills that were committed. */
  async end(): Promise<void> {
    clearInterval(this.#prolongs);
    await Promise.all(this.#opening); // On a pool of connections, a CLOSE could overtake its OPEN.
    const closed = await Promise.all(this.#forEachTarget((...target) => this.#close(...target)));
    if (closed.includes(false) || this.#deferred.length === 0) return;
    // The server judges a fill's tags by itself, now that it has every change.
    this.#hasChangedTag = false;
    const batch = randomUUID();
    const fills = this.#deferred
      .filter(({ savepoint, name }) => isCommitted(savepoint) && !this.hasChanged(name))
      .map(({ fill }) => fill(batch));
    await before(performance.now() + PATIENCE_MS, Promise.all(fills)).catch(ignore);
  }

  #forEachTarget<T>(action: (server: Server, steps: Step[]) => T): T[] {
    return [...this.#steps.values()].flatMap((steps) =>
      [...new Set(steps.map((step) => step.server))].map((server) => {
        if (this.#steps.size > 1) server.adapter.pipeline();
        return action(server, steps);
      }),
    );
  }

  readonly #prolong = () => this.#forEachTarget((server, steps) => this.#open(server, steps));

  async #open(server: Server, steps: Step[]): Promise<unknown> {
    this.#mayOpen &&= !server.adapter.isReconnecting();
    if (!this.#mayOpen) return undefined;
    const change = mergeSteps(server, steps, () => false);
    const sent = server.write([...commandOf(change), "OPEN", this.#id, ms(OPEN_MS)], change);
    const opening = before(performance.now() + PATIENCE_MS, sent)
      .catch((error) => {
        if (this.#mayOpen) change.reporter.warn("could not open a change", change.key, error);
        if (isRedisFailure(error)) this.#mayOpen = false;
      })
      .finally(() => this.#opening.delete(opening));
    this.#opening.add(opening);
    return opening;
  }

  /** Returns false if that has failed. The outbox then has it, unless Redis refuses it for good. */
  async #close(server: Server, steps: Step[]): Promise<boolean> {
    const change = { ...mergeSteps(server, steps, isCommitted), close: this.#id };
    // A driver that has timed out or lost its connection throws, though the database may yet commit.
    if (!steps.every((step) => isCommitted(step.savepoint))) server.outbox.repeat(change);
    if (server.adapter.isReconnecting()) {
      server.outbox.keep(change);
      return false;
    }
    const last = steps.at(-1);
    let put = last?.server === server && isCommitted(last.savepoint) ? last.put : undefined;
    // No lock of the database's has kept a row current that was only read.
    if (put && this.isReadOnly) put = [...put, "LAG", ms(performance.now() - this.began)];
    try {
      await server.outbox.send(change, performance.now() + PATIENCE_MS, put);
      return true;
    } catch (error) {
      change.reporter.warn("could not close a change", change.key, error);
      return false;
    }
  }
}

/** One change for all the steps on one client. */
function mergeSteps(server: Server, steps: Step[], counts: typeof isCommitted): Change {
  return steps
    .filter((step) => step.server === server)
    .map(({ savepoint, change }) => (counts(savepoint) ? change : uncommitted(change)))
    .reduce(merge);
}

function isCommitted({ hasFailed, parent }: Savepoint): boolean {
  return !hasFailed && (!parent || isCommitted(parent));
}
