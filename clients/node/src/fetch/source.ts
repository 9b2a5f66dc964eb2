// Rebuilds a guard's filter from its source, when it turns out not to guard.

import type { Context } from "../context.js";
import { ClosedError } from "../errors.js";
import { Filter } from "../filter.js";
import { idOf, withPrefix, type Key } from "../key.js";
import type { Guard, Source } from "../options.js";
import { DEFAULTS } from "../policy.js";
import { OUTSIDE, within } from "../scope.js";
import { Load, UNLOCK } from "./load.js";

const CHECK_EVERY_MS = 5000;

/** Call it when a guarded load has found no row. It does its work in the background. */
export function checkGuard(context: Context, { filter, source }: Guard): void {
  const { filterChecks, lifetime, reporter } = context;
  const id = idOf(filter);
  if (!source || performance.now() < (filterChecks.get(id) ?? 0)) return;
  filterChecks.set(id, Infinity);
  // The scan must not run in the caller's transaction, whose view is older than the rebuild.
  lifetime
    .track(within(OUTSIDE, () => rebuildIfNeeded(context, filter, source)))
    .catch((error) => {
      if (!(error instanceof ClosedError)) reporter.warn("a rebuild failed", filter, error);
    })
    .finally(() => filterChecks.set(id, performance.now() + CHECK_EVERY_MS));
}

async function rebuildIfNeeded(context: Context, filter: Key, source: Source): Promise<void> {
  const isNeeded = async (): Promise<boolean> => {
    const { guards, rebuild, reason } = await context.server.inspect(context.server.name(filter));
    // A filter that is not renewed belongs to a change log's follower, which is behind.
    return Number(guards) !== 1 && rebuild !== "open" && reason !== "not-renewed";
  };
  if (!(await isNeeded())) return;
  // A second rebuild would supersede the first.
  const owner = { context, policy: { ...DEFAULTS, maxLoad: Infinity }, view: undefined };
  const lock = await Load.try(owner, withPrefix(filter, ":rebuild"));
  if (!lock) return;
  try {
    if (await isNeeded()) await new Filter(context, filter).rebuild(source.scan, source);
  } finally {
    await lock.unlock(UNLOCK.unused);
  }
}
