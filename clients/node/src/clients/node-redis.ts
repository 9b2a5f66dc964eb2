import { NotConfirmedError, replyCode } from "../errors.js";
import type { Key } from "../key.js";
import { ignore } from "./adapter.js";
import type { Adapter, Command, Connection, Primary, RedisClient } from "./adapter.js";
import { nodeRedis, type CommandOptions } from "./internals.js";
import { slotOf } from "./slot.js";

interface Client {
  isOpen: boolean;
  isReady: boolean;
  socketEpoch: number;
  options?: {
    database?: number;
    socket?: { host?: string; port?: number; path?: string; socketTimeout?: number };
  };
  sendCommand(args: Key[], options?: CommandOptions): Promise<unknown>;
  duplicate(overrides: object): Client;
  on(event: "error", listener: () => void): unknown;
  connect(): Promise<unknown>;
  unref(): void;
  destroy(): void;
}

interface Pool {
  execute<T>(task: (client: Client) => T): Promise<T>;
  sendCommand: Client["sendCommand"];
}

interface ClusterNode {
  address: string;
}

interface Cluster {
  isOpen: boolean;
  masters: unknown;
  slots?: ({ master: ClusterNode } | undefined)[];
  nodeClient(node: ClusterNode): Client | Promise<Client>;
  sendCommand(key: Key, readonly: false, args: Key[], options?: CommandOptions): Promise<unknown>;
}

interface Sentinel {
  sendCommand(readonly: false, args: Key[], options?: CommandOptions): Promise<unknown>;
}

const BLOB_STRING = "$".charCodeAt(0);
const NUMBER = ":".charCodeAt(0);
/** This replaces the client's own type mapping, and leaves its other command options in force. */
const REPLIES: CommandOptions = { typeMapping: { [BLOB_STRING]: Buffer, [NUMBER]: String } };

export function adaptNodeRedis(client: RedisClient): Adapter {
  if ("masters" in client) return new ClusterAdapter(client as Cluster);
  if ("getMasterNode" in client) return new SentinelAdapter(client as Sentinel);
  if ("execute" in client) return new PoolAdapter(client as Pool);
  return new ClientAdapter(client as Client);
}

abstract class NodeRedisAdapter<C extends object> implements Adapter {
  protected readonly client: C;
  readonly prefix: Key;
  readonly isCluster: boolean = false;

  constructor(client: C) {
    this.client = client;
    this.prefix = nodeRedis.keyPrefix(client);
  }

  get isReconnecting(): boolean {
    return false;
  }

  protected abstract route(command: Command, options?: CommandOptions): Promise<unknown>;
  abstract primaryOf(key: Key): Promise<Primary | undefined>;

  send(command: Command): Promise<unknown> {
    return this.route(command, REPLIES);
  }

  sendForText(command: Command): Promise<unknown> {
    return this.route(command);
  }

  sendOnce(command: Command): Promise<unknown> {
    return this.send(command);
  }

  nodeOf: Adapter["nodeOf"] = () => "";

  // node-redis pipelines by itself, and the adapter has no connection of its own.
  pipeline = ignore;
  release = ignore;

  protected primary(node: Client, database = node.options?.database): Primary {
    const { host, port, path, socketTimeout } = node.options?.socket ?? {};
    const { timeout, rejectInFlight } = nodeRedis.commandOptions(this.client) ?? {};
    return {
      id: [host, port, path, database].join(" "),
      timeout: Math.min(socketTimeout || Infinity, (rejectInFlight && timeout) || Infinity),
      connect: () => connectLike(node, database),
    };
  }
}

class ClientAdapter extends NodeRedisAdapter<Client> {
  #mayAskDatabase = true;

  override get isReconnecting(): boolean {
    return !this.client.isReady && this.client.socketEpoch > 0;
  }

  protected route(command: Command, options?: CommandOptions): Promise<unknown> {
    return this.client.sendCommand(command, options);
  }

  async primaryOf(): Promise<Primary | undefined> {
    if (nodeRedis.isWrapper(this.client)) return undefined;
    const database = await this.#selectedDatabase();
    // A guess could be answered with another database's value.
    return database === undefined ? undefined : this.primary(this.client, database);
  }

  /** `duplicate` knows nothing of a later `select`, and the client does not show it. */
  async #selectedDatabase(): Promise<number | undefined> {
    if (!this.#mayAskDatabase) return undefined;
    try {
      const info = String(await this.send(["CLIENT", "INFO"]));
      return Number(/ db=(\d+)/.exec(info)?.[1] ?? 0);
    } catch (error) {
      if (!["NOPERM", "ERR"].includes(replyCode(error) ?? "")) throw error;
      this.#mayAskDatabase = false;
      return undefined;
    }
  }
}

class PoolAdapter extends NodeRedisAdapter<Pool> {
  protected route(command: Command, options?: CommandOptions): Promise<unknown> {
    return this.client.sendCommand(command, options);
  }

  primaryOf(): Promise<Primary> {
    return this.client.execute((node) => this.primary(node));
  }
}

class ClusterAdapter extends NodeRedisAdapter<Cluster> {
  override readonly isCluster = true;

  // Once node-redis learns of a failover, it destroys its connection to the old primary, and
  // rejects the commands that were still on it instead of redirecting them.
  protected route(command: Command, options?: CommandOptions): Promise<unknown> {
    const { client } = this;
    const key = command[1];
    const { slots } = client; // Each discovery makes a new array.
    return client.sendCommand(key, false, command, options).catch((error) => {
      if (replyCode(error) || !client.isOpen) throw error;
      const slot = slotOf(key);
      const hasMoved = client.slots?.[slot]?.master !== slots?.[slot]?.master;
      if (!hasMoved) throw error;
      return client.sendCommand(key, false, command, options);
    });
  }

  override sendOnce(command: Command): Promise<unknown> {
    return this.client.sendCommand(command[1], false, command, REPLIES);
  }

  override nodeOf = (key: Key): string => this.#owner(key)?.address ?? "";

  async primaryOf(key: Key): Promise<Primary | undefined> {
    const owner = this.#owner(key);
    return owner && this.primary(await this.client.nodeClient(owner));
  }

  #owner(key: Key): ClusterNode | undefined {
    return this.client.slots?.[slotOf(key)]?.master;
  }
}

class SentinelAdapter extends NodeRedisAdapter<Sentinel> {
  protected route(command: Command, options?: CommandOptions): Promise<unknown> {
    return this.client.sendCommand(false, command, options);
  }

  override sendOnce(command: Command): Promise<unknown> {
    let lost: Error | undefined;
    return nodeRedis.onPrimary(this.client, async (node: Client) => {
      if (lost) throw lost;
      try {
        return await node.sendCommand(command, {
          ...nodeRedis.commandOptions(this.client),
          ...REPLIES,
        });
      } catch (cause) {
        if (!replyCode(cause)) lost = new NotConfirmedError("the reply was lost", { cause });
        throw cause;
      }
    });
  }

  primaryOf(): Promise<Primary> {
    return nodeRedis.onPrimary(this.client, (node: Client) => this.primary(node));
  }
}

function connectLike(node: Client, database: number | undefined): Connection {
  const client = node.duplicate({
    // The URL has been parsed into the other options, and would override the database.
    url: undefined,
    database,
    socket: { ...node.options?.socket, reconnectStrategy: false },
    // The application's client-side cache is cleared when a connection that shares it closes.
    clientSideCache: undefined,
    emitInvalidate: false,
    pingInterval: undefined,
  });
  client.on("error", ignore);
  client.unref();
  const connected = client.connect();
  return {
    get isOpen() {
      return client.isOpen;
    },
    send: (command) => connected.then(() => client.sendCommand(command, REPLIES)),
    destroy() {
      if (client.isOpen) client.destroy();
    },
  };
}
