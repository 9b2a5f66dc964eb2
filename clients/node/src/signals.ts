interface Entry {
  readonly callback: () => void;
  index: number;
}

/** They are in an array because a long-lived Set keeps what it once held until a full collection. */
export class Callbacks {
  readonly #all: Entry[] = [];

  get size(): number {
    return this.#all.length;
  }

  /** Returns the way to remove it. */
  add(callback: () => void): () => void {
    const all = this.#all;
    const entry = { callback, index: all.length };
    all.push(entry);
    return () => {
      const last = all[entry.index] === entry && all.pop();
      if (last && last !== entry) all[(last.index = entry.index)] = last;
    };
  }

  call(): void {
    for (const entry of [...this.#all]) if (this.#all[entry.index] === entry) entry.callback();
  }
}

// Node warns of a leak past ten listeners, and one signal may cover any number of calls.
const listeners = new WeakMap<AbortSignal, Callbacks>();

function callListeners(this: AbortSignal): void {
  listeners.get(this)?.call();
}

/** Calls `callback` when a signal that is still live aborts. Returns the way to stop listening. */
export function onAbort(signal: AbortSignal, callback: () => void): () => void {
  const callbacks = listeners.get(signal) ?? new Callbacks();
  listeners.set(signal, callbacks);
  if (callbacks.size === 0) signal.addEventListener("abort", callListeners);
  const remove = callbacks.add(callback);
  return () => {
    remove();
    // Node never frees a signal from `AbortSignal.any` that has a listener.
    if (callbacks.size === 0) signal.removeEventListener("abort", callListeners);
  };
}

/** Settles as `promise` does, unless `signal` aborts first. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    if (signal.aborted) reject(signal.reason);
    const stopListening = onAbort(signal, () => reject(signal.reason));
    promise.then(resolve, reject).then(stopListening);
  });
}
