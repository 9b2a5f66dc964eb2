// All that the library takes from the clients beyond their documented APIs, because they offer no
// other way. test/client-options.test.mjs fails if a client changes any of it.

import { NotConfirmedError, replyCode } from "../errors.js";
import type { Key } from "../key.js";

export interface CommandOptions {
  typeMapping?: Record<number, unknown>;
  timeout?: number;
  rejectInFlight?: boolean;
}

interface NodeRedis {
  _self?: unknown;
  _keyPrefix?: Key;
  _commandOptions?: CommandOptions;
  commandOptions?: CommandOptions;
  _execute<T>(readonly: false, task: (node: never) => T | Promise<T>): Promise<T>;
}

export const nodeRedis = {
  /** A pool, a cluster and a Sentinel client do not show their options. */
  keyPrefix: (client: object): Key => (client as NodeRedis)._keyPrefix ?? "",

  /** Nor does any client show what `withCommandOptions` has set. */
  commandOptions: (client: object): CommandOptions | undefined =>
    (client as NodeRedis).commandOptions ?? (client as NodeRedis)._commandOptions,

  /** A wrapper, such as the multi-database client, has no one connection to copy. */
  isWrapper: (client: object): boolean => !(client as NodeRedis)._self,

  /** Runs a task on a Sentinel client's primary, and runs it again if that connection breaks. */
  onPrimary: <T>(sentinel: object, task: (node: never) => T | Promise<T>): Promise<T> =>
    (sentinel as NodeRedis)._execute(false, task),
};

export interface IoCommand {
  reject(error: Error): void;
  keys?: Key[];
  toWritable(socket: unknown): string | Buffer;
  transformReply(reply: unknown): unknown;
}

type IoCommandClass = new (name: string, args: Key[], options: object) => IoCommand;

const PING = "*1\r\n$4\r\nPING\r\n";

export const ioredis = {
  /** Importing ioredis could find another copy of it, or none. So have the client build one. */
  commandClass(client: { callBuffer(this: unknown, name: string): unknown }): IoCommandClass {
    const catcher = { options: {}, sendCommand: (command: object) => command.constructor };
    return client.callBuffer.call(catcher, "PING") as IoCommandClass;
  },

  /** A cluster finds a command's keys in a table of Redis's own commands. */
  route(command: IoCommand, key: Key): void {
    command.keys = [key];
  },

  /** The options know nothing of a later `select`. */
  database: (node: object): number | undefined =>
    (node as { condition?: { select: number } | null }).condition?.select,

  /**
   * ioredis writes a command again after a reconnection, and has no switch for one command. So the
   * second write is a PING, unless the first was refused with a reply such as MOVED.
   */
  sendOnce(command: IoCommand, send: (command: IoCommand) => Promise<unknown>): Promise<unknown> {
    const serialize = command.toWritable.bind(command);
    let unanswered = false;
    command.toWritable = (socket) => {
      if (unanswered) {
        command.transformReply = () => {
          throw new NotConfirmedError("the reply was lost");
        };
        return PING;
      }
      unanswered = true;
      return serialize(socket);
    };
    const reply = send(command);
    const redirectOrReject = command.reject.bind(command); // A cluster has just replaced it.
    command.reject = (error) => {
      if (replyCode(error)) unanswered = false;
      redirectOrReject(error);
    };
    return reply;
  },
};
