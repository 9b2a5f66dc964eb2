import type { Adapter, Command, RedisClient } from "../clients/adapter.js";
import { IoredisAdapter, isIoredis } from "../clients/ioredis.js";
import { adaptNodeRedis } from "../clients/node-redis.js";
import { ms } from "../duration.js";
import { messageOf, ModuleError, replyCode } from "../errors.js";
import { isFunction, refuse, withPrefix, type Key } from "../key.js";
import { Outages } from "./outages.js";
import { Outbox } from "./outbox.js";
import { WaitPool } from "./wait-pool.js";

/** How long to do without `CACHE.MFRESH` once it is refused. */
const RECHECK_MS = 10_000;
const UNKNOWN_COMMAND = /^ERR unknown command/;
const UNKNOWN_KEYWORD = /^ERR .*\b(VERSION|HOLD|TAGS|BATCH|LAG|OPEN|CLOSE|PASS|DROP|WITHMARK)\b/;
const MFRESH_FORBIDDEN = /^NOPERM .*'cache\.mfresh'/i;
const MOST_KEYS = 1000;

/** Redis as seen through one client. All caches on that client share it. */
export class Server {
  static readonly #byClient = new WeakMap<RedisClient, Server>();

  readonly adapter: Adapter;
  readonly waitPool: WaitPool;
  readonly outages: Outages;
  readonly outbox: Outbox = new Outbox(this);
  #skipManyUntil = 0;
  /** The time of a lock, in ms, as the last miss reported it. */
  lockTime: number | undefined;

  static of(client: RedisClient): Server {
    if (!isFunction(client?.sendCommand)) {
      refuse("client", "a node-redis or ioredis client", client);
    }
    const server = this.#byClient.get(client) ?? new Server(client);
    this.#byClient.set(client, server);
    return server;
  }

  private constructor(client: RedisClient) {
    this.adapter = isIoredis(client) ? new IoredisAdapter(client) : adaptNodeRedis(client);
    this.waitPool = new WaitPool(this.adapter);
    this.outages = new Outages(this.adapter);
  }

  /** The name that the server knows a key, a tag, a filter or a queue by. */
  name(key: Key): Key {
    return withPrefix(this.adapter.prefix, key);
  }

  /**
   * Asks for a value that is fresh for longer than `margin`. Give an error to `explain`: that is
   * left to the caller, so that a hit is a single promise.
   */
  fresh(name: Key, margin: number, asText: boolean): Promise<unknown> {
    // ioredis lower-cases a name several times a command, which is free if it is so already.
    const command: Command = margin ? ["cache.fresh", name, ms(margin)] : ["cache.fresh", name];
    return asText ? this.adapter.sendForText(command) : this.adapter.send(command);
  }

  /** Gives what `fresh` would for each key, or undefined if they have to be asked for singly. */
  async freshMany(names: Key[], asText: boolean): Promise<unknown[] | undefined> {
    const { adapter } = this;
    if (adapter.isCluster || performance.now() < this.#skipManyUntil) return undefined;
    const parts: Promise<unknown>[] = [];
    for (let start = 0; start < names.length; start += MOST_KEYS) {
      const command = ["cache.mfresh", ...names.slice(start, start + MOST_KEYS)] as Command;
      parts.push(asText ? adapter.sendForText(command) : adapter.send(command));
    }
    try {
      return ([] as unknown[]).concat(...(await Promise.all(parts)));
    } catch (error) {
      // A plain client can be used with a cluster that has one shard.
      if (replyCode(error) !== "CROSSSLOT" && !MFRESH_FORBIDDEN.test(messageOf(error))) throw error;
      this.#skipManyUntil = performance.now() + RECHECK_MS;
      return undefined;
    }
  }

  /** Sends a command, and explains its error. */
  async send(command: Command, once = false): Promise<unknown> {
    try {
      return await (once ? this.adapter.sendOnce(command) : this.adapter.send(command));
    } catch (error) {
      throw await this.explain(command[1], error);
    }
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
