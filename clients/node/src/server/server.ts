import type { Adapter, Command, RedisClient } from "../clients/adapter.js";
import { IoredisAdapter, isIoredis } from "../clients/ioredis.js";
import { adaptNodeRedis } from "../clients/node-redis.js";
import { ms } from "../duration.js";
import { messageOf, ModuleError, replyCode } from "../errors.js";
import { withPrefix, type Key } from "../key.js";
import { isFunction, refuse } from "../options.js";
import { Outages } from "./outages.js";
import { WaitPool } from "./wait-pool.js";

/** How long to do without `CACHE.FRESH` once it is refused, before looking for an upgrade. */
const RECHECK_MS = 10_000;
const UNKNOWN_COMMAND = /^ERR unknown command/;
const FRESH_FORBIDDEN = /^NOPERM .*'cache\.m?fresh'/i;
const MOST_KEYS = 1000;
const SKIPPED_REPLY = Symbol("not sent");
const SKIPPED = Promise.resolve(SKIPPED_REPLY);

/** Redis as seen through one client. All caches on that client share it. */
export class Server {
  static readonly #byClient = new WeakMap<RedisClient, Server>();

  readonly adapter: Adapter;
  readonly waitPool: WaitPool;
  readonly outages: Outages;
  /** Set while the module is 0.1.0, or missing: the next command tells which. */
  #isOld = false;
  #skipFreshUntil = 0;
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

  get isOld(): boolean {
    return this.#isOld;
  }

  /** The name that the server knows a key, a tag, a filter or a queue by. */
  name(key: Key): Key {
    return withPrefix(this.adapter.prefix, key);
  }

  /**
   * Asks for a value that is fresh for longer than `margin`. Give the outcome to `freshReply` or
   * `freshError`: that is left to the caller, so that a hit is a single promise.
   */
  fresh(name: Key, margin: number, asText: boolean): Promise<unknown> {
    if (this.#skipFreshUntil && performance.now() < this.#skipFreshUntil) return SKIPPED;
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
      const message = messageOf(error);
      // A plain client can be used with a cluster that has one shard.
      const isCrossSlot = replyCode(error) === "CROSSSLOT";
      if (!isCrossSlot && !UNKNOWN_COMMAND.test(message) && !FRESH_FORBIDDEN.test(message)) {
        throw error;
      }
      this.#skipManyUntil = performance.now() + RECHECK_MS;
      return undefined;
    }
  }

  /** Null leaves the key to a locking read. */
  freshReply(reply: unknown): Buffer | string | null {
    if (reply === SKIPPED_REPLY) return null;
    this.#isOld = false;
    this.#skipFreshUntil = 0;
    return reply as Buffer | string | null;
  }

  /** Gives the error back, unless it only means that the key is left to a locking read. */
  freshError(error: unknown): unknown {
    // A user whose ACL lists the commands of 0.1.0 is served as 0.1.0 served it.
    const isUnknown = UNKNOWN_COMMAND.test(messageOf(error));
    if (!isUnknown && !FRESH_FORBIDDEN.test(messageOf(error))) return error;
    this.#isOld = isUnknown;
    this.#skipFreshUntil = performance.now() + RECHECK_MS;
    return undefined;
  }

  /** Sends a command. If the server cannot understand it, the error says what to install. */
  async send(command: Command, once = false): Promise<unknown> {
    try {
      return await (once ? this.adapter.sendOnce(command) : this.adapter.send(command));
    } catch (error) {
      const isUnknown = UNKNOWN_COMMAND.test(messageOf(error));
      if (isUnknown)
        this.#skipFreshUntil = 0; // The module may be loaded at any moment.
      else if (!/^ERR .*\b(VERSION|HOLD|TAGS|BATCH)\b/.test(messageOf(error))) throw error;
      throw (await this.#diagnose(command, error)) ?? error;
    }
  }

  /** Refuses a feature that the module, as last seen, does not have. */
  requireCurrent(feature: string): void {
    if (this.#isOld) throw tooOld(feature);
  }

  async #diagnose([name, key]: Command, cause: unknown): Promise<ModuleError | undefined> {
    const lacks = (probe: string): Promise<boolean> =>
      this.adapter.send([probe, key]).then(
        () => false,
        (error) => UNKNOWN_COMMAND.test(messageOf(error)),
      );
    if (await lacks("CACHE.VALUE")) {
      const message = "the server has not loaded the Cacheguard module: see its loadmodule line";
      return new ModuleError(message, { cause });
    }
    return (await lacks("CACHE.FRESH")) ? tooOld(`this ${name}`, cause) : undefined;
  }
}

function tooOld(feature: string, cause?: unknown): ModuleError {
  const message = `the server's Cacheguard module is too old for ${feature}: it needs 0.2.0 or later`;
  return new ModuleError(message, { cause });
}

/** A hand-written wrapper of a client may drop the option that asks for Buffers. */
export function toBytes(reply: unknown): Buffer | null {
  return typeof reply === "string" ? Buffer.from(reply) : (reply as Buffer | null);
}
