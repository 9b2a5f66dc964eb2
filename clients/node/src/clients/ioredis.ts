import type { Socket } from "node:net";
import type { Key } from "../key.js";
import { ignore } from "./adapter.js";
import type { Adapter, Command, Connection, Primary, RedisClient } from "./adapter.js";
import { ioredis, type IoCommand, type IoCommandClass } from "./internals.js";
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
  on(event: string, listener: (...args: never[]) => void): unknown;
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

export class IoredisAdapter implements Adapter {
  readonly prefix: Key;
  readonly isCluster: boolean;
  readonly #client: Redis | Cluster;
  readonly #Command: IoCommandClass;
  /** Stands in for a client that asks its sentinels for a replica. */
  #ownPrimary: Redis | undefined;
  #corked = false;

  constructor(given: RedisClient) {
    const client = given as Redis | Cluster;
    this.#client = client;
    this.prefix = client.options.keyPrefix ?? "";
    this.isCluster = client.isCluster;
    this.#Command = ioredis.commandClass(client);
    if (!client.isCluster && wantsReplica(client)) client.on("end", () => this.release());
  }

  isReconnecting(): boolean {
    return this.#target.status === "reconnecting";
  }

  send(command: Command): Promise<unknown> {
    return this.#send(this.#build(command));
  }

  sendOnce(command: Command): Promise<unknown> {
    const built = this.#build(command);
    return ioredis.sendOnce(built, () => this.#send(built));
  }

  // ioredis's own pipelines would send a module's commands to a random node of a cluster.
  pipeline(): void {
    if (this.#corked) return;
    const target = this.#target;
    const sockets = (target.isCluster ? target.nodes("master") : [target]).map((n) => n.stream);
    this.#corked = true;
    for (const socket of sockets) socket?.cork();
    setImmediate(() => {
      this.#corked = false;
      for (const socket of sockets) socket?.uncork();
    });
  }

  nodeOf(key: Key): string {
    return (this.#client.isCluster && this.#client.slots[slotOf(key)]?.[0]) || "";
  }

  async primaryOf(key: Key): Promise<Primary | undefined> {
    const target = this.#target;
    const address = this.nodeOf(key);
    const node = target.isCluster
      ? target.nodes("master").find(({ options }) => `${options.host}:${options.port}` === address)
      : target;
    if (!node) return undefined;
    const { commandTimeout, socketTimeout } = node.options;
    return {
      id: `${address} ${ioredis.database(node) ?? 0}`,
      timeout: Math.min(commandTimeout || Infinity, socketTimeout || Infinity),
      connect: () => this.#connectLike(node),
    };
  }

  release(): void {
    if (this.#ownPrimary) disconnect(this.#ownPrimary);
    this.#ownPrimary = undefined;
  }

  get #target(): Redis | Cluster {
    const client = this.#client;
    if (client.isCluster || !wantsReplica(client) || client.status === "end") return client;
    if (!this.#ownPrimary) {
      this.#ownPrimary = client.duplicate({ role: "master", enableOfflineQueue: true });
      this.#ownPrimary.on("error", ignore);
    }
    return this.#ownPrimary;
  }

  #send(command: IoCommand): Promise<unknown> {
    if (this.#client.options.enableAutoPipelining) this.pipeline();
    return this.#target.sendCommand(command);
  }

  #build(command: Command): IoCommand {
    const errorStack = this.#client.options.showFriendlyErrorStack ? new Error() : undefined;
    const built = new this.#Command(command[0], command.slice(1), { errorStack });
    if (this.isCluster) ioredis.route(built, command[1]);
    return built;
  }

  #connectLike(node: Redis): Connection {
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
    client.on("error", ignore);
    client.on("connect", () => client.stream?.unref());
    const connected = client.connect();
    let isDestroyed = false; // The status changes only later.
    connected.catch(ignore);
    return {
      isOpen: () => !isDestroyed && client.status !== "end",
      subscribe(channel, listener) {
        client.on("messageBuffer", (_: never, names: never) => listener(names));
        return client.subscribe(channel);
      },
      send: (command) => connected.then(() => client.sendCommand(this.#build(command))),
      destroy() {
        isDestroyed = true;
        disconnect(client);
      },
    };
  }
}

function wantsReplica({ options }: Redis): boolean {
  return options.role === "slave" && Boolean(options.sentinels);
}

/** On a connection that has ended, `disconnect` would start a timer that nothing clears. */
function disconnect(client: Redis): void {
  if (client.status !== "end") client.disconnect();
}
