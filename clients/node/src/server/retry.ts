import type { Command } from "../clients/adapter.js";
import { UNLIMITED } from "../duration.js";
import { mayRetry, notConfirmed, replyCode } from "../errors.js";
import { optionalTime, type RetryOptions } from "../options.js";
import { abortable, backOff, before, TIMED_OUT } from "../signals.js";
import type { Server } from "./server.js";

const RETRY_FOR_MS = 5000;
const LONGEST_PAUSE_MS = 250;
const LEAST_PATIENCE_MS = 1000;

export function retryDeadline({ retryFor }: RetryOptions): number {
  return performance.now() + (optionalTime("retryFor", retryFor, UNLIMITED) ?? RETRY_FOR_MS);
}

/** However short `retryFor` is, a command has some time to be answered. But not for ever. */
export function replyDeadline(deadline: number): number {
  return Math.max(deadline, performance.now() + LEAST_PATIENCE_MS);
}

/** Sends a command that is safe to repeat, until Redis confirms it or `retryFor` is over. */
export async function sendUntilConfirmed(
  server: Server,
  command: Command,
  options: RetryOptions,
): Promise<unknown> {
  const { signal } = options;
  const deadline = retryDeadline(options);
  let cause: unknown = new Error("no reply");
  for (let attempt = 0; attempt === 0 || performance.now() < deadline; attempt++) {
    signal?.throwIfAborted();
    try {
      const reply = await before(replyDeadline(deadline), abortable(server.send(command), signal));
      if (reply !== TIMED_OUT) return reply;
    } catch (error) {
      if (signal?.aborted || !mayRetry(error)) throw error;
      cause = error;
      await backOff(attempt, LONGEST_PAUSE_MS, signal);
    }
  }
  throw notConfirmed(command[0], command[1], cause);
}

/** Repeats a command only while it is refused because its slot is moving, so it runs once. */
export async function sendAcrossSlotMove(send: () => Promise<unknown>): Promise<unknown> {
  const deadline = performance.now() + RETRY_FOR_MS;
  for (let attempt = 0; ; attempt++) {
    try {
      return await send();
    } catch (error) {
      if (replyCode(error) !== "TRYAGAIN" || performance.now() >= deadline) throw error;
      await backOff(attempt, LONGEST_PAUSE_MS);
    }
  }
}
