// A call goes in rounds: read each key, load those that it holds, and collect the loads that it
// shares. It waits in the server for one key only, at the start of a round, when it holds no lock.
// So two batches cannot wait for each other, and keys that come free together make one query.

import { randomUUID } from "node:crypto";
import { ignore } from "../clients/adapter.js";
import { OUTSIDE, type Frame } from "../scope.js";
import type { Slots } from "../slots.js";
import { Call, type Request } from "./call.js";
import type { Load } from "./load.js";
import type { Query } from "./queries.js";
import { runLoader } from "./run-loader.js";
import { Want, type Missing } from "./want.js";

const hasFailed = (want: Want) => want.failure;
const isAlone = (want: Want) => want.isAlone;
const isPending = (want: Want) => want.isPending;
const leads = (want: Want) => want.led;
const hasLoad = (want: Want) => want.led ?? want.shared;
const isShed = (want: Want) => want.shed;

/** Gives the value of a key that `CACHE.FRESH` did not serve, or for a batch a list of them. */
export function fetchMissing(request: Request, query: Query, missing: Missing[]): Promise<unknown> {
  const { lifetime } = request.context;
  return lifetime.run(request.signal, (task) => goRounds(new Call(request, query, task), missing));
}

async function goRounds(call: Call, missing: Missing[]): Promise<unknown> {
  const wants = missing.map((each) => new Want(call, each));
  if (wants.some(hasFailed))
    for (const want of wants.filter(hasFailed)) await want.recover(want.failure);
  if (wants.some(isAlone)) await Promise.all(wants.map((want) => want.checkDeletion()));
  for (let left = wants.filter(isPending); left.length > 0; left = left.filter(isPending)) {
    const patient = choosePatient(call, left);
    try {
      await (call.query.batch ? readBatch(call, left, patient) : patient?.read(true));
      if (patient?.busy) await Promise.all(left.map((want) => want.stopWaiting()));
      if (left.some(leads)) await lead(call, left.filter(leads));
    } catch (error) {
      for (const want of left) want.dropLoad();
      throw error;
    }
    if (!left.some(hasLoad)) continue;
    await (left.length > 1 ? Promise.all(left.map((want) => want.collect())) : left[0]?.collect());
  }
  if (wants.some(isShed)) await Promise.all(wants.map((want) => want.fallBack()));
  const outer = call.scope.frames.at(-1);
  if (outer && !wants.every((want) => want.isFresh)) outer.isTainted = true;
  return call.query.batch ? wants.map((want) => want.value) : wants[0]?.value;
}

/** The key to wait for in this round. A batch waits only when all its keys are busy. */
function choosePatient({ query }: Call, wants: Want[]): Want | undefined {
  if (query.batch && !wants.every((want) => want.busy)) return undefined;
  // Chosen at random, so that keys which come free one by one take few rounds.
  return wants[Math.floor(Math.random() * wants.length)];
}

async function readBatch(call: Call, wants: Want[], patient: Want | undefined): Promise<void> {
  const batch = randomUUID();
  await patient?.read(true, batch);
  call.context.server.adapter.pipeline();
  const reads = wants.filter((want) => want !== patient).map((want) => want.read(false, batch));
  // Every read must end before any error is thrown, so that no lock is won afterwards.
  await Promise.allSettled(reads);
  await Promise.all(reads);
}

/** Runs the loader for the keys that the call holds. */
async function lead(call: Call, leaders: Want[]): Promise<void> {
  const loads = leaders.map((want) => want.led as Load);
  const mayDetach = call.policy.backgroundRefresh && call.view === undefined;
  if (mayDetach && leaders.every((want) => want.value !== undefined)) {
    call.task.throwIfAborted();
    if (!call.context.backgroundSlots.tryTake()) return leaders.forEach((want) => want.dropLoad());
    for (const want of leaders) want.led = undefined;
    return refreshInBackground(call, loads);
  }
  const isLimited = leaders.some((want) => want.isLimited);
  const slots = isLimited ? await takeDirectSlot(call) : undefined;
  if (!slots) call.task.throwIfAborted();
  if (!isLimited || slots || !call.mustShed) return await runLoader(call, loads, slots);
  for (const want of leaders) {
    want.dropLoad();
    if (want.value === undefined) want.giveUp(0);
  }
}

/** Gives the place to return it to. Inside a direct load, every other slot may be waiting too. */
async function takeDirectSlot(call: Call): Promise<Slots | undefined> {
  const { directSlots } = call.context;
  if (directSlots.tryTake()) return directSlots;
  const lends = ({ context, slot }: Frame) => slot && context.directSlots === directSlots;
  const slots = call.scope.frames.findLast(lends)?.slot ?? directSlots;
  const mustStop = (): boolean => call.mustShed || call.mayStarveLoader;
  return (await slots.take((turn) => call.waitFor(turn, mustStop))) ? slots : undefined;
}

function refreshInBackground({ context, policy, query }: Call, loads: Load[]): void {
  const { lifetime, backgroundSlots, reporter } = context;
  const refreshed = lifetime.run(undefined, async (task) => {
    const call = new Call({ context, policy, scope: OUTSIDE }, query, task);
    await runLoader(call, loads, backgroundSlots);
    for (const load of loads) {
      const outcome = await load.outcome;
      if (outcome.kind !== "failed" && outcome.kind !== "mistake") continue;
      reporter.warn("a refresh failed", load.key, outcome.error);
    }
  });
  refreshed.catch(ignore); // It rejects only when the cache closes.
}
