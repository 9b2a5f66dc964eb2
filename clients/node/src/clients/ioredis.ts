import type { Socket } from "node:net";
import type { Key } from "../key.js";
import { ignore } from "./adapter.js";
import type { Adapter, Command, Connection, RedisClient } from "./adapter.js";
import { ioredis, type IoCommand } from "./internals.js";
import { slotOf } from "./slot.js";

interface Common {
  status: string;
  options: {
    keyPrefix?: Key;
    enableAutoPipelining?: boolean;
    showFriendlyErrorStack?: boolean;
    commandTimeout?: number;
    socketTimeout?: number;
    host?: string;
    port?: number;
    role?: string;
    sentinels?: unknown;
  };
  callBuffer(this: unknown, name: string): unknown;
  sendCommand(command: IoCommand): Promise<unknown>;
}

interface Redis extends Common {
  isCluster: false;
  stream?: Socket;
  duplicate(overrides: object): Redis;
  on(event: string, listener: (...args: never[]) => void): Redis;
  subscribe(channel: string): Promise<unknown>;
  connect(): Promise<void>;
  disconnect(): void;
}

interface Cluster extends Common {
  isCluster: true;
  /** The addresses of each slot's nodes, the primary's first. */
  slots: (string[] | undefined)[];
  nodes(role: "master"): Redis[];
}

export function adaptIoredis(given: RedisClient): Adapter {
  const client = given as Redis | Cluster;
  const Built = ioredis.commandClass(client);
  /** Stands in for a client that asks its sentinels for a replica. */
  let ownPrimary: Redis | undefined;
  let isCorked = false;
  if (!client.isCluster && wantsReplica(client)) client.on("end", release);

  function target(): Redis | Cluster {
    if (client.isCluster || !wantsReplica(client) || client.status === "end") return client;
    ownPrimary ??= client
      .duplicate({ role: "master", enableOfflineQueue: true })
      .on("error", ignore);
    return ownPrimary;
  }

  function release(): void {
    if (ownPrimary) disconnect(ownPrimary);
    ownPrimary = undefined;
  }

  function build(command: Command): IoCommand {
    const errorStack = client.options.showFriendlyErrorStack ? new Error() : undefined;
    const built = new Built(command[0], command.slice(1), { errorStack });
    if (client.isCluster) ioredis.route(built, command[1]);
    return built;
  }

  function send(command: IoCommand): Promise<unknown> {
    if (client.options.enableAutoPipelining) pipeline();
    return target().sendCommand(command);
  }

  // ioredis's own pipelines would send a module's commands to a random node of a cluster.
  function pipeline(): void {
    if (isCorked) return;
    const sockets = primariesOf(target()).map((node) => node.stream);
    isCorked = true;
    for (const socket of sockets) socket?.cork();
    setImmediate(() => {
      isCorked = false;
      for (const socket of sockets) socket?.uncork();
    });
  }

  const nodeOf = (key: Key): string => (client.isCluster && client.slots[slotOf(key)]?.[0]) || "";

  return {
    prefix: client.options.keyPrefix ?? "",
    isCluster: client.isCluster,
    isReconnecting: () => target().status === "reconnecting",
    send: (command) => send(build(command)),
    sendOnce: (command) => ioredis.sendOnce(build(command), send),
    pipeline,
    nodeOf,
    release,
    async primaryOf(key) {
      const address = nodeOf(key);
      const node = primariesOf(target()).find(
        ({ options }) => !client.isCluster || `${options.host}:${options.port}` === address,
      );
      if (!node) return undefined;
      const { commandTimeout, socketTimeout } = node.options;
      return {
        id: `${address} ${ioredis.database(node) ?? 0}`,
        timeout: Math.min(commandTimeout || Infinity, socketTimeout || Infinity),
        connect: () => connectLike(node, build),
      };
    },
  };
}

function primariesOf(client: Redis | Cluster): Redis[] {
  return client.isCluster ? client.nodes("master") : [client];
}

function connectLike(node: Redis, build: (command: Command) => IoCommand): Connection {
  const db = ioredis.database(node);
  const client = node.duplicate({
    ...(db !== undefined && { db }),
    protocol: 2,
    replyMapping: "legacy",
    lazyConnect: true,
    retryStrategy: null,
    sentinelRetryStrategy: null,
    reconnectOnError: null,
    failoverDetector: false,
    disconnectTimeout: 0,
  });
  client.on("error", ignore).on("connect", () => client.stream?.unref());
  const connected = client.connect();
  connected.catch(ignore);
  let isDestroyed = false; // The status changes only later.
  const { stream } = node;
  return {
    isOpen: () => !isDestroyed && client.status !== "end" && node.stream === stream,
    send: (command) => connected.then(() => client.sendCommand(build(command))),
    subscribe: (channel, listener) =>
      client.on("messageBuffer", (_, names) => listener(names)).subscribe(channel),
    destroy() {
      isDestroyed = true;
      disconnect(client);
    },
  };
}

function wantsReplica({ options }: Redis): boolean {
  return options.role === "slave" && Boolean(options.sentinels);
}

/** On a connection that has ended, `disconnect` would start a timer that nothing clears. */
function disconnect(client: Redis): void {
  if (client.status !== "end") client.disconnect();
}
