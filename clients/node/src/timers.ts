// Every time is on the clock of `performance.now`.

import { setTimeout as sleep } from "node:timers/promises";
import { Callbacks } from "./signals.js";

const LONGEST_TIMER_MS = 2 ** 31 - 1;
const TICK_MS = 50;

const ticks = new Callbacks();
let ticker: NodeJS.Timeout | undefined;

/**
 * Calls `callback` now and then, and returns the way to stop that. One timer serves all, so a short
 * load costs none, and callers who stop waiting do so together, and share a load.
 */
export function onTick(callback: () => void): () => void {
  ticker ??= setInterval(() => {
    if (ticks.size > 0) return ticks.call();
    clearInterval(ticker);
    ticker = undefined;
  }, TICK_MS).unref();
  return ticks.add(callback);
}

/** As `onTick`, and also at the deadline. */
export function watch(deadline: number, callback: () => void): () => void {
  const timer = at(deadline + 1, callback); // A timer may fire a little early.
  const stopTicks = onTick(callback);
  return () => {
    clearTimeout(timer);
    stopTicks();
  };
}

/** Settles as a command does, or rejects at the deadline. `ref` keeps the process alive till then. */
export function before<T>(deadline: number, reply: Promise<T>, ref = true): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = at(deadline, () => reject(new Error("no reply")));
    if (!ref) timer.unref();
    reply.then(resolve, reject).then(() => clearTimeout(timer));
  });
}

/** Sleeps before a retry, for longer at each attempt up to `most` ms, or until `signal` aborts. */
export async function backOff(attempt: number, most: number, signal?: AbortSignal, ref = true) {
  const pause = (Math.min(5 * 2 ** attempt, most) * (1 + Math.random())) / 2;
  await sleep(pause, undefined, { signal, ref }).catch(() => undefined);
}

function at(deadline: number, callback: () => void): NodeJS.Timeout {
  const delay = Math.ceil(deadline - performance.now());
  return setTimeout(callback, Math.min(Math.max(delay, 0), LONGEST_TIMER_MS));
}
