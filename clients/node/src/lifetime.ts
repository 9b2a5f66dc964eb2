import { ClosedError } from "./errors.js";
import { Callbacks, onAbort } from "./signals.js";

/** Tells one call that it was aborted. It costs far less than an `AbortSignal`. */
export class Task {
  #abortion: { reason: unknown } | undefined;
  #controller: AbortController | undefined;
  readonly #listeners: ((reason: unknown) => void)[] = [];

  /** It is made only if it is asked for. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      this.onAbort((reason) => this.#controller?.abort(reason));
    }
    return this.#controller.signal;
  }

  /** A listener stays for as long as the task, so it may be called when it has nothing to do. */
  onAbort(listener: (reason: unknown) => void): void {
    if (this.#abortion) listener(this.#abortion.reason);
    else this.#listeners.push(listener);
  }

  throwIfAborted(): void {
    if (this.#abortion) throw this.#abortion.reason;
  }

  abort(reason: unknown): void {
    this.#abortion ??= { reason };
    for (const listener of this.#listeners.splice(0)) listener(reason);
  }
}

/** What a cache has under way, so that `close` can stop it and see it end. */
export class Lifetime {
  readonly #onClose = new Callbacks();
  #tracked = 0;
  #hasEnded = false;
  #onIdle: (() => void) | undefined;

  /** Whether several calls are under way, so that their commands are worth sending together. */
  get isCrowded(): boolean {
    return this.#onClose.size > 1;
  }

  check(signal?: AbortSignal): void {
    if (this.#hasEnded) throw new ClosedError();
    signal?.throwIfAborted();
  }

  /** Runs a call, which rejects at once if its caller's signal aborts or the cache closes. */
  run<T>(signal: AbortSignal | undefined, body: (task: Task) => Promise<T>): Promise<T> {
    this.check(signal);
    return new Promise((resolve, reject) => {
      const task = new Task();
      const ignoreClose = this.#onClose.add(() => task.abort(new ClosedError()));
      const ignoreSignal = signal && onAbort(signal, () => task.abort(signal.reason));
      const endWith = (settle: (result: T) => void) => (result: unknown) => {
        ignoreClose();
        ignoreSignal?.();
        settle(result as T);
      };
      const fail = endWith(reject);
      task.onAbort(fail);
      body(task).then(endWith(resolve), fail);
    });
  }

  /** Has `close` wait for some work. */
  track<T>(work: Promise<T>): Promise<T> {
    this.#tracked++;
    work.then(this.#forget, this.#forget);
    return work;
  }

  async end(): Promise<void> {
    this.#hasEnded = true;
    this.#onClose.call();
    while (this.#tracked > 0) await new Promise<void>((resolve) => (this.#onIdle = resolve));
  }

  readonly #forget = (): void => {
    if (--this.#tracked === 0) this.#onIdle?.();
  };
}
