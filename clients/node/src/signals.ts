import { setTimeout as sleep } from "node:timers/promises";

const LONGEST_TIMER = 2 ** 31 - 1;

interface Listener {
  readonly call: () => void;
  index: number;
}

// Node warns of a leak past ten listeners, and one signal may cover any number of calls. They are
// in an array because a long-lived Set keeps what it once held until a full garbage collection.
const listeners = new WeakMap<AbortSignal, Listener[]>();

/** Calls `call` when a signal that is still live aborts. Returns the way to stop listening. */
export function onAbort(signal: AbortSignal, call: () => void): () => void {
  const all = listeners.get(signal) ?? listenTo(signal);
  const listener = { call, index: all.length };
  all.push(listener);
  return () => {
    const last = all[listener.index] === listener && all.pop();
    if (last && last !== listener) all[(last.index = listener.index)] = last;
  };
}

function listenTo(signal: AbortSignal): Listener[] {
  const all: Listener[] = [];
  listeners.set(signal, all);
  signal.addEventListener("abort", () => all.splice(0).forEach(({ call }) => call()));
  return all;
}

/** Settles as `promise` does, unless `signal` aborts first. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    if (signal.aborted) reject(signal.reason);
    const stopListening = onAbort(signal, () => reject(signal.reason));
    promise.then(
      (value) => (stopListening(), resolve(value)),
      (error) => (stopListening(), reject(error)),
    );
  });
}

/** Calls `callback` at a time on the clock of `performance.now`. */
export function at(deadline: number, callback: () => void): NodeJS.Timeout {
  const delay = Math.ceil(deadline - performance.now());
  return setTimeout(callback, Math.min(Math.max(delay, 0), LONGEST_TIMER));
}

export const TIMED_OUT = Symbol("timed out");

export async function before<T>(
  deadline: number,
  promise: Promise<T>,
): Promise<T | typeof TIMED_OUT> {
  let timer;
  const timeout = new Promise<typeof TIMED_OUT>((resolve) => {
    timer = at(deadline, () => resolve(TIMED_OUT));
  });
  try {
    return await Promise.race([promise, timeout]);
  } finally {
    clearTimeout(timer);
  }
}

/** Sleeps before a retry, for longer at each attempt up to `most` ms, or until `signal` aborts. */
export async function backOff(
  attempt: number,
  most: number,
  signal?: AbortSignal,
  ref = true,
): Promise<void> {
  const pause = (Math.min(5 * 2 ** attempt, most) * (1 + Math.random())) / 2;
  await sleep(pause, undefined, { signal, ref }).catch(() => undefined);
}

export interface Resolvers<T> {
  readonly promise: Promise<T>;
  resolve(value: T): void;
  reject(reason: unknown): void;
}

/** `Promise.withResolvers`, which Node.js 20 lacks. */
export function withResolvers<T>(): Resolvers<T> {
  let settlers!: Omit<Resolvers<T>, "promise">;
  const promise = new Promise<T>((resolve, reject) => (settlers = { resolve, reject }));
  return { promise, ...settlers };
}
