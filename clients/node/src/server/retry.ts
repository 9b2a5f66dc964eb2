import type { Command } from "../clients/adapter.js";
import { UNLIMITED } from "../duration.js";
import { isRedisFailure, messageOf, NotConfirmedError, replyCode } from "../errors.js";
import { show } from "../key.js";
import { optionalTime, type RetryOptions } from "../options.js";
import { abortable, backOff, before, TIMED_OUT } from "../signals.js";
import type { Server } from "./server.js";

const RETRY_FOR_MS = 5000;
const LONGEST_PAUSE_MS = 250;
/** However short `retryFor` is, a command has this long to be answered. */
const LEAST_PATIENCE_MS = 1000;

/** Sends a command that is safe to repeat, until Redis confirms it or `retryFor` is over. */
export async function sendUntilConfirmed(
  server: Server,
  command: Command,
  { retryFor, signal }: RetryOptions,
): Promise<unknown> {
  const time = optionalTime("retryFor", retryFor, UNLIMITED) ?? RETRY_FOR_MS;
  const deadline = performance.now() + time;
  let cause: unknown = new Error("no reply");
  for (let attempt = 0; attempt === 0 || performance.now() < deadline; attempt++) {
    signal?.throwIfAborted();
    try {
      // A client that has lost its connection may queue the command for ever.
      const patience = Math.max(deadline, performance.now() + LEAST_PATIENCE_MS);
      const reply = await before(patience, abortable(server.send(command), signal));
      if (reply !== TIMED_OUT) return reply;
    } catch (error) {
      // OOM says that the key was invalidated, but its repeat was not kept.
      if (signal?.aborted || !isRedisFailure(error) || replyCode(error) === "OOM") throw error;
      cause = error;
      await backOff(attempt, LONGEST_PAUSE_MS, signal);
    }
  }
  const what = `${command[0]} ${show(command[1])}`;
  throw new NotConfirmedError(`Redis did not confirm ${what}: ${messageOf(cause)}`, { cause });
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
