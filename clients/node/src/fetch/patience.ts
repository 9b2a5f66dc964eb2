import { abortable, at, TIMED_OUT } from "../signals.js";

const CHECK_EVERY_MS = 100;

// One timer serves all, so that callers who stop waiting do so together, and share a load.
const checks = new Set<() => void>();
let timer: NodeJS.Timeout | undefined;

/** Calls `check` now and then, and at the deadline. Returns the way to stop that. */
export function watch(deadline: number, check: () => void): () => void {
  const atDeadline = at(deadline + 1, check); // A timer may fire a little early.
  checks.add(check);
  timer ??= setInterval(() => checks.forEach((each) => each()), CHECK_EVERY_MS);
  return () => {
    clearTimeout(atDeadline);
    checks.delete(check);
    if (checks.size > 0) return;
    clearInterval(timer);
    timer = undefined;
  };
}

/** Waits for a promise, until one of those checks finds that the caller must stop. */
export function waitFor<T>(
  promise: Promise<T>,
  signal: AbortSignal,
  deadline: number,
  mustStop: () => boolean,
): Promise<T | typeof TIMED_OUT> {
  return new Promise((resolve, reject) => {
    const unwatch = watch(deadline, () => {
      if (!mustStop()) return;
      unwatch();
      resolve(TIMED_OUT);
    });
    abortable(promise, signal).then(resolve, reject).finally(unwatch);
  });
}
