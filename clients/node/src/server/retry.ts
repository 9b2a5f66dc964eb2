import type { Command } from "../clients/adapter.js";
import { UNLIMITED, optionalTime } from "../duration.js";
import { mayRetry, notConfirmed } from "../errors.js";
import type { RetryOptions } from "../options.js";
import { abortable } from "../signals.js";
import { backOff } from "../timers.js";

const RETRY_FOR_MS = 5000;
const LONGEST_PAUSE_MS = 250;
/** However short `retryFor` is, a command has this long to be answered. */
const LEAST_PATIENCE_MS = 1000;

/** Sends a command, and is told when to stop waiting for its reply. */
type Attempt = (deadline: number) => Promise<unknown>;

/** Repeats an attempt while it fails in a way that `isPassing`, for `time` ms. */
export async function retry(
  attempt: Attempt,
  isPassing: (error: unknown) => boolean,
  time = RETRY_FOR_MS,
  signal?: AbortSignal,
): Promise<unknown> {
  const end = performance.now() + time;
  for (let failures = 0; ; failures++) {
    try {
      return await abortable(attempt(Math.max(end, performance.now() + LEAST_PATIENCE_MS)), signal);
    } catch (error) {
      if (!isPassing(error) || performance.now() >= end) throw error;
      await backOff(failures, LONGEST_PAUSE_MS, signal);
      signal?.throwIfAborted();
    }
  }
}

/** Tries a command that is safe to repeat, until Redis confirms it or `retryFor` is over. */
export function untilConfirmed([name, key]: Command, options: RetryOptions, attempt: Attempt) {
  const time = optionalTime("retryFor", options.retryFor, UNLIMITED);
  return retry(attempt, mayRetry, time, options.signal).catch((error) => {
    options.signal?.throwIfAborted();
    throw mayRetry(error) ? notConfirmed(name, key, error) : error;
  });
}
