import type { Key } from "../key.js";

/**
 * A node-redis client, pool, cluster or sentinel, or an ioredis `Redis` or `Cluster`.
 * The type names neither package, since only one of them may be installed.
 */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

/** A command's name, then the key by which it is routed, then the rest. Keys have their prefix. */
export type Command = [name: string, key: Key, ...rest: Key[]];

/** With `text`, a string in a reply may be left decoded, if the client is faster that way. */
export type Replies = "bytes" | "text";

/** All that the library needs from a client. */
export interface Adapter {
  /** The client's `keyPrefix`. Neither client applies it to a module's commands. */
  readonly prefix: Key;
  readonly isCluster: boolean;
  /** Whether the client has lost its connection, so that a command would only be queued. */
  isReconnecting(): boolean;
  /** Sends a command to its key's primary, through the application's client. Default: `bytes`. */
  send(command: Command, replies?: Replies): Promise<unknown>;
  /** As `send`, but never again after a loss of its reply, whatever the client is set to do. */
  sendOnce(command: Command): Promise<unknown>;
  /** Has the commands that follow in this turn of the event loop leave in one write. */
  pipeline(): void;
  /** Names the key's node in a cluster. */
  nodeOf(key: Key): string;
  /** Finds the key's primary, if this client can open more connections to it. */
  primaryOf(key: Key): Promise<Primary | undefined>;
  /** Closes any connection that the adapter itself has opened. */
  release(): void;
}

export interface Primary {
  /** Equal for primaries whose connections are interchangeable. */
  readonly id: string;
  /** The milliseconds that the client's timeouts let a reply take. */
  readonly timeout: number;
  /** Opens a connection with the client's options. */
  connect(): Connection;
}

/** A connection of the library's own. It never reconnects, nor keeps the process alive. */
export interface Connection {
  /** False also once the client has replaced its own connection, perhaps to follow a failover. */
  isOpen(): boolean;
  send(command: Command): Promise<unknown>;
  /** Listens for lists of keys, once `send` has had a reply. It speaks RESP 2, as all clients can. */
  subscribe(channel: string, listener: (names: Buffer[] | null) => void): Promise<unknown>;
  destroy(): void;
}

export function ignore(): void {}
