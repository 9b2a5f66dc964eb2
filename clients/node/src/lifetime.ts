import { ClosedError } from "./errors.js";
import { onAbort } from "./signals.js";

/** What a cache has under way, so that `close` can stop it and see it end. */
export class Lifetime {
  readonly #calls = new Set<AbortController>();
  readonly #tasks = new Set<Promise<unknown>>();
  #ended = false;

  check(signal?: AbortSignal): void {
    if (this.#ended) throw new ClosedError();
    signal?.throwIfAborted();
  }

  /** Runs a call with a signal that aborts when its caller's does, or when the cache closes. */
  async run<T>(
    signal: AbortSignal | undefined,
    call: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    this.check(signal);
    const controller = new AbortController();
    const stopListening = signal && onAbort(signal, () => controller.abort(signal.reason));
    this.#calls.add(controller);
    try {
      return await this.track(call(controller.signal));
    } finally {
      this.#calls.delete(controller);
      stopListening?.();
    }
  }

  /** Has `close` wait for a task, without aborting it. */
  track<T>(task: Promise<T>): Promise<T> {
    const forget = (): boolean => this.#tasks.delete(task);
    this.#tasks.add(task);
    task.then(forget, forget);
    return task;
  }

  async end(): Promise<void> {
    this.#ended = true;
    for (const call of this.#calls) call.abort(new ClosedError());
    while (this.#tasks.size > 0) await Promise.allSettled(this.#tasks);
  }
}
