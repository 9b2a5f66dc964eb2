import { NotConfirmedError, replyCode } from "../errors.js";
import type { Key } from "../key.js";
import { ignore } from "./adapter.js";
import type { Adapter, Command, Connection, Primary, RedisClient, Replies } from "./adapter.js";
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
  subscribe(channel: string, listener: (message: never) => void, asBuffers: true): Promise<unknown>;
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
const BYTES: CommandOptions = { typeMapping: { [BLOB_STRING]: Buffer, [NUMBER]: String } };

/** What differs between the kinds of client. */
type Kind = Pick<Adapter, "send" | "primaryOf"> & Partial<Adapter>;

export function adaptNodeRedis(client: RedisClient): Adapter {
  const kind = kindOf(client);
  return {
    prefix: nodeRedis.keyPrefix(client),
    isCluster: false,
    isReconnecting: () => false,
    sendOnce: kind.send,
    nodeOf: () => "",
    // node-redis pipelines by itself, and the adapter has no connection of its own.
    pipeline: ignore,
    release: ignore,
    ...kind,
  };
}

function kindOf(client: RedisClient): Kind {
  if ("masters" in client) return ofCluster(client as Cluster);
  if ("getMasterNode" in client) return ofSentinel(client as Sentinel);
  return "execute" in client ? ofPool(client as Pool) : ofClient(client as Client);
}

function optionsFor(replies: Replies | undefined): CommandOptions | undefined {
  return replies === "text" ? undefined : BYTES;
}

function ofClient(client: Client): Kind {
  let mayAskDatabase = !nodeRedis.isWrapper(client);
  return {
    isReconnecting: () => !client.isReady && client.socketEpoch > 0,
    send: (command, replies) => client.sendCommand(command, optionsFor(replies)),
    // `duplicate` knows nothing of a later `select`, and the client does not show it. A guess could
    // be answered with another database's value.
    async primaryOf() {
      if (!mayAskDatabase) return undefined;
      try {
        const info = String(await client.sendCommand(["CLIENT", "INFO"], BYTES));
        return primary(client, client, Number(/ db=(\d+)/.exec(info)?.[1] ?? 0));
      } catch (error) {
        if (!["NOPERM", "ERR"].includes(replyCode(error) ?? "")) throw error;
        mayAskDatabase = false;
        return undefined;
      }
    },
  };
}

function ofPool(pool: Pool): Kind {
  return {
    send: (command, replies) => pool.sendCommand(command, optionsFor(replies)),
    primaryOf: () => pool.execute((node) => primary(pool, node)),
  };
}

function ofCluster(cluster: Cluster): Kind {
  const ownerOf = (key: Key, slots = cluster.slots) => slots?.[slotOf(key)]?.master;
  const sendOnce = (command: Command, replies?: Replies): Promise<unknown> =>
    cluster.sendCommand(command[1], false, command, optionsFor(replies));
  return {
    isCluster: true,
    sendOnce,
    // Once node-redis learns of a failover, it destroys its connection to the old primary, and
    // rejects the commands that were still on it instead of redirecting them.
    send(command, replies) {
      const { slots = [] } = cluster; // Each discovery makes a new array.
      return sendOnce(command, replies).catch((error) => {
        const hasMoved = cluster.isOpen && ownerOf(command[1]) !== ownerOf(command[1], slots);
        if (replyCode(error) || !hasMoved) throw error;
        return sendOnce(command, replies);
      });
    },
    nodeOf: (key) => ownerOf(key)?.address ?? "",
    async primaryOf(key) {
      const owner = ownerOf(key);
      return owner && primary(cluster, await cluster.nodeClient(owner));
    },
  };
}

function ofSentinel(sentinel: Sentinel): Kind {
  return {
    send: (command, replies) => sentinel.sendCommand(false, command, optionsFor(replies)),
    sendOnce(command) {
      const options = { ...nodeRedis.commandOptions(sentinel), ...BYTES };
      let lost: Error | undefined;
      return nodeRedis.onPrimary(sentinel, async (node: Client) => {
        if (lost) throw lost;
        return node.sendCommand(command, options).catch((cause) => {
          if (!replyCode(cause)) lost = new NotConfirmedError("the reply was lost", { cause });
          throw cause;
        });
      });
    },
    primaryOf: () => nodeRedis.onPrimary(sentinel, (node: Client) => primary(sentinel, node)),
  };
}

function primary(client: object, node: Client, database = node.options?.database): Primary {
  const { host, port, path, socketTimeout } = node.options?.socket ?? {};
  const { timeout, rejectInFlight } = nodeRedis.commandOptions(client) ?? {};
  return {
    id: [host, port, path, database].join(" "),
    timeout: Math.min(socketTimeout || Infinity, (rejectInFlight && timeout) || Infinity),
    connect: () => connectLike(node, database),
  };
}

function connectLike(node: Client, database: number | undefined): Connection {
  const client = node.duplicate({
    // The URL has been parsed into the other options, and would override the database.
    url: undefined,
    database,
    RESP: 2,
    maintNotifications: "disabled",
    socket: { ...node.options?.socket, reconnectStrategy: false },
    // The application's client-side cache is cleared when a connection that shares it closes.
    clientSideCache: undefined,
    emitInvalidate: false,
    pingInterval: undefined,
  });
  client.on("error", ignore);
  client.unref();
  const connected = client.connect();
  connected.catch(ignore);
  const { socketEpoch } = node;
  return {
    isOpen: () => client.isOpen && node.isOpen && node.socketEpoch === socketEpoch,
    subscribe: (channel, listener) => client.subscribe(channel, listener, true),
    send: (command) => connected.then(() => client.sendCommand(command, BYTES)),
    destroy() {
      if (client.isOpen) client.destroy();
    },
  };
}
