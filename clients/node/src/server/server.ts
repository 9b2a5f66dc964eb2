import type { Adapter, Command, RedisClient } from "../clients/adapter.js";
import { adaptIoredis } from "../clients/ioredis.js";
import { adaptNodeRedis } from "../clients/node-redis.js";
import { messageOf, ModuleError } from "../errors.js";
import { isFunction, refuse, withPrefix, type Key } from "../key.js";
import type { RetryOptions } from "../options.js";
import { before } from "../timers.js";
import type { Target } from "./change.js";
import { forgetCopies } from "./copies.js";
import { Outages } from "./outages.js";
import { Outbox } from "./outbox.js";
import { untilConfirmed } from "./retry.js";
import { WaitPool } from "./wait-pool.js";

const UNKNOWN_COMMAND = /^ERR unknown command/;
const UNKNOWN_KEYWORD = /^ERR .*\b(VERSION|HOLD|TAGS|BATCH|LAG|OPEN|CLOSE|PASS|DROP|WITHMARK)\b/;

/** Redis as seen through one client. All caches on that client share it. */
export class Server {
  static readonly #byClient = new WeakMap<RedisClient, Server>();

  readonly adapter: Adapter;
  readonly outages: Outages;
  readonly outbox: Outbox = new Outbox(this);
  readonly #waitPools = new Map<number, WaitPool>();
  /** Until when to do without `CACHE.MFRESH`. */
  skipsManyUntil = 0;
  /** A lock's time, as the last miss reported it. A refresh does not, so until then guess low. */
  lockMs = 300;

  static of(client: RedisClient): Server {
    if (!isFunction(client?.sendCommand)) {
      refuse("client", "a node-redis or ioredis client", client);
    }
    const server = this.#byClient.get(client) ?? new Server(client);
    this.#byClient.set(client, server);
    return server;
  }

  private constructor(client: RedisClient) {
    this.adapter = "callBuffer" in client ? adaptIoredis(client) : adaptNodeRedis(client);
    this.outages = new Outages(this.adapter);
  }

  /** The name that the server knows a key, a tag, a filter or a queue by. */
  name(key: Key): Key {
    return withPrefix(this.adapter.prefix, key);
  }

  /** Sends a command, and explains its error. */
  async send(command: Command, once = false): Promise<unknown> {
    try {
      return await (once ? this.adapter.sendOnce(command) : this.adapter.send(command));
    } catch (error) {
      throw await this.explain(command[1], error);
    }
  }

  /** Sends a command that changes a key or a tag, and drops the local copies that it outdates. */
  write(command: Command, { name, isTag }: Target, once = false): Promise<unknown> {
    return this.send(command, once).finally(() => forgetCopies(isTag ? undefined : name));
  }

  sendUntilConfirmed(command: Command, options: RetryOptions): Promise<unknown> {
    return untilConfirmed(command, options, (deadline) => before(deadline, this.send(command)));
  }

  /** Caches with the same limit share their connections for waiting. */
  waitPool(limit: number): WaitPool {
    const pool = this.#waitPools.get(limit) ?? new WaitPool(this.adapter, limit);
    this.#waitPools.set(limit, pool);
    return pool;
  }

  /** The fields of `CACHE.INSPECT`, as text. A missing key has none. */
  async inspect(name: Key): Promise<Record<string, string>> {
    const reply = (await this.send(["CACHE.INSPECT", name])) ?? [];
    const words: unknown[] = Array.isArray(reply) ? reply : Object.entries(reply).flat();
    const fields: Record<string, string> = {};
    for (let at = 0; at < words.length; at += 2) fields[String(words[at])] = String(words[at + 1]);
    return fields;
  }

  /** Gives back the error of a command on `name`, or one that says what to install. */
  async explain(name: Key, cause: unknown): Promise<unknown> {
    const reply = messageOf(cause);
    if (!UNKNOWN_COMMAND.test(reply) && !UNKNOWN_KEYWORD.test(reply)) return cause;
    const lacks = (probe: string): Promise<boolean> =>
      this.adapter.send([probe, name]).then(
        () => false,
        (error) => UNKNOWN_COMMAND.test(messageOf(error)),
      );
    if (!(await lacks("CACHE.FRESH")) && !(await lacks("CACHE.CONFIRM"))) return cause;
    const message = (await lacks("CACHE.VALUE"))
      ? "the server has not loaded the Cacheguard module: see its loadmodule line"
      : "the server's Cacheguard module is too old: this library needs 0.3.0 or later";
    return new ModuleError(message, { cause });
  }
}
