import type { Command } from "../clients/adapter.js";
import { ms } from "../duration.js";
import type { Reporter } from "../events.js";
import { idOf, type Key } from "../key.js";

/** An invalidation of a key or a tag, or the one that stands in for a put. */
export interface Change {
  /** Of the cache that made it. */
  readonly reporter: Reporter;
  readonly key: Key;
  /** The key with its prefix. */
  readonly name: Key;
  readonly isTag?: boolean;
  readonly stale?: number | undefined;
  readonly again?: number | undefined;
  readonly version?: string | undefined;
  readonly hold?: number | undefined;
  /** The id of the open change that it closes. */
  readonly close?: string | undefined;
}

export type Target = Pick<Change, "name" | "isTag">;

/** Equal for changes of the same key, or of the same tag. */
export function targetOf({ name, isTag }: Target): string {
  return (isTag ? "t" : "k") + idOf(name);
}

/** The invalidation, or else a put that takes its place. */
export function commandOf(change: Change, put?: Command): Command {
  const { name, isTag, stale, again, version, hold, close } = change;
  const command: Command = [...(put ?? [isTag ? "CACHE.INVALIDATETAG" : "CACHE.INVALIDATE", name])];
  if (stale && !put) command.push("STALE", ms(stale));
  if (again && !put) command.push("AGAIN", ms(again));
  if (version !== undefined) command.push("VERSION", version);
  if (hold !== undefined && !put) command.push("HOLD", ms(hold));
  if (close !== undefined) command.push("CLOSE", close);
  return command;
}

/** What is true of a change whether or not its row is committed. */
export function uncommitted({ reporter, key, name, isTag = false, stale }: Change): Change {
  return { reporter, key, name, isTag, stale };
}

/** One change that does the work of both. An earlier open change is left to close by itself. */
export function merge(earlier: Change | undefined, later: Change): Change {
  if (!earlier || earlier === later) return later;
  const isNewer = BigInt(later.version ?? -1) > BigInt(earlier.version ?? -1);
  return {
    ...later,
    stale: Math.min(earlier.stale ?? 0, later.stale ?? 0),
    again: longer(earlier.again, later.again),
    version: isNewer ? later.version : earlier.version,
    hold: longer(earlier.hold, later.hold),
    close: later.close ?? earlier.close,
  };
}

function longer(one: number | undefined, other: number | undefined): number | undefined {
  return one === undefined ? other : Math.max(one, other ?? one);
}
