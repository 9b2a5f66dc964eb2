import type { Reporter } from "./events.js";
import type { Lifetime } from "./lifetime.js";
import type { MissRate } from "./miss-rate.js";
import type { Copies } from "./server/copies.js";
import type { Server } from "./server/server.js";
import type { WaitPool } from "./server/wait-pool.js";
import type { Slots } from "./slots.js";

/** The parts of a cache that its calls work with. */
export interface Context {
  readonly server: Server;
  readonly waitPool: WaitPool;
  readonly copies: Copies | undefined;
  readonly reporter: Reporter;
  readonly lifetime: Lifetime;
  readonly missRate: MissRate;
  readonly backgroundSlots: Slots;
  readonly directSlots: Slots;
  readonly workers: Set<{ stop(): Promise<void> }>;
  /** For each filter that has a source, when it may next be inspected. */
  readonly filterChecks: Map<string, number>;
}
