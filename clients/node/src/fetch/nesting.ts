import { AsyncLocalStorage } from "node:async_hooks";
import { show, type Key } from "../key.js";
import type { Context } from "./context.js";
import type { Load } from "./load.js";
import { Slots } from "./slots.js";

/** How many loaders of one key may be inside each other, before it counts as endless recursion. */
const MAX_DEPTH = 16;

/** A loader that is running. */
interface Frame {
  readonly context: Context;
  /** Emptied when the loader ends, since a task that it started keeps its async context. */
  readonly loads: Map<string, Load>;
  /** A direct load's slot, for the fetches that its loader makes. */
  readonly slot: Slots | undefined;
}

const NONE: readonly Frame[] = [];
const frames = new AsyncLocalStorage<readonly Frame[]>();
let running = 0;

/** Runs a loader so that the fetches that it makes can tell which loads they are part of. */
export async function asLoader(
  context: Context,
  loads: Load[],
  loader: () => unknown,
): Promise<unknown> {
  const frame: Frame = {
    context,
    loads: new Map(loads.map((load) => [idOf(load.key), load])),
    slot: loads.some((load) => load.isDirect) ? new Slots(1) : undefined,
  };
  const outer = enclosing();
  running++;
  try {
    return await frames.run([...outer, frame], loader);
  } finally {
    frame.loads.clear();
    // Before Node.js 24, a storage that is in use slows every promise in the process.
    if (--running === 0) frames.disable();
  }
}

/** The key's load, if the caller is inside its loader. */
export function ownLoad(context: Context, key: Key): Load | undefined {
  const outer = enclosing();
  if (outer.length === 0) return undefined;
  const id = idOf(key);
  const holders = outer.filter((frame) => frame.context === context && frame.loads.has(id));
  if (holders.length > MAX_DEPTH) {
    throw new RangeError(`the loader of ${show(key)} keeps fetching that key`);
  }
  return holders[0]?.loads.get(id);
}

/** The slots of the direct loads that the caller is inside, the innermost last. */
export function lentSlots(context: Context): Slots[] {
  return enclosing().flatMap((frame) => (frame.context === context && frame.slot) || []);
}

function enclosing(): readonly Frame[] {
  return (running > 0 && frames.getStore()?.filter((frame) => frame.loads.size > 0)) || NONE;
}

function idOf(key: Key): string {
  return Buffer.from(key).toString("latin1");
}
