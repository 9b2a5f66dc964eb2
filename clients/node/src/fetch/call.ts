import type { Context } from "../context.js";
import type { Task } from "../lifetime.js";
import type { Policy } from "../policy.js";
import { mayLackConnection, type Scope } from "../scope.js";
import { watch } from "../timers.js";
import type { Query } from "./queries.js";

/** What the application has asked for. */
export interface Request {
  readonly context: Context;
  readonly policy: Policy;
  readonly scope: Scope;
  readonly signal?: AbortSignal | undefined;
}

/** One call of `fetch` or `fetchMany` that has missed: what its keys share, and its patience. */
export class Call implements Request {
  readonly context: Context;
  readonly policy: Policy;
  readonly scope: Scope;
  readonly query: Query;
  readonly task: Task;
  /** When the caller's transaction began. It then holds a database connection. */
  readonly view: number | undefined;
  /** The end of its `maxWait`. */
  deadline: number;

  constructor({ context, policy, scope }: Request, query: Query, task: Task) {
    this.context = context;
    this.policy = policy;
    this.scope = scope;
    this.query = query;
    this.task = task;
    this.view = scope.savepoint?.transaction.began;
    this.deadline = performance.now() + policy.maxWait;
  }

  get isOverdue(): boolean {
    return performance.now() >= this.deadline;
  }

  get mustShed(): boolean {
    return this.policy.shedAtMaxWait && this.isOverdue;
  }

  /** Whether the caller holds a database connection that some loader may be waiting for. */
  get mayStarveLoader(): boolean {
    return this.view !== undefined && mayLackConnection();
  }

  /** Gives what the promise does, or undefined if the call must stop waiting, or is aborted. */
  waitFor<T>(promise: Promise<T>, mustStop: () => boolean): Promise<T | undefined> {
    return new Promise((resolve) => {
      const end = (result?: T): void => {
        unwatch();
        resolve(result);
      };
      const unwatch = watch(this.deadline, () => mustStop() && end());
      this.task.onAbort(() => end());
      void promise.then(end);
    });
  }
}
