import { ClosedError } from "./errors.js";
import { onAbort } from "./signals.js";

/** What a cache has under way, so that `close` can stop it and see it end. */
export class Lifetime {
  readonly #closing = new AbortController();
  readonly #closed = this.#closing.signal;
  #tasks = 0;
  #hasEnded = false;
  #onIdle: (() => void) | undefined;

  /** Whether several calls are under way, so that their commands are worth sending together. */
  get isCrowded(): boolean {
    return this.#tasks > 2;
  }

  check(signal?: AbortSignal): void {
    if (this.#hasEnded) throw new ClosedError();
    signal?.throwIfAborted();
  }

  /** Runs a call with a signal that aborts when its caller's does, or when the cache closes. */
  run<T>(signal: AbortSignal | undefined, call: (signal: AbortSignal) => Promise<T>): Promise<T> {
    this.check(signal);
    if (!signal) return this.track(call(this.#closed));
    const either = new AbortController();
    const stops = [signal, this.#closed].map((s) => onAbort(s, () => either.abort(s.reason)));
    return this.track(call(either.signal)).finally(() => stops.forEach((stop) => stop()));
  }

  /** Has `close` wait for a task, without aborting it. */
  track<T>(task: Promise<T>): Promise<T> {
    this.#tasks++;
    task.then(this.#forget, this.#forget);
    return task;
  }

  async end(): Promise<void> {
    this.#hasEnded = true;
    this.#closing.abort(new ClosedError());
    while (this.#tasks > 0) await new Promise<void>((resolve) => (this.#onIdle = resolve));
  }

  readonly #forget = (): void => {
    if (--this.#tasks === 0) this.#onIdle?.();
  };
}
