// The driver for the shared suite: `node driver/main.mjs node-redis|ioredis`.
// clients/suite/README.md has the protocol.

import { AsyncResource } from "node:async_hooks";
import { createInterface } from "node:readline";
import { ShedError } from "cacheguard";
import { calls, open } from "./calls.mjs";
import { connectors } from "./clients.mjs";
import { AnsweredError } from "./options.mjs";

const connect = connectors[process.argv[2]];
const caches = new Map();
const running = new Map();
const asks = new Map();
let lastAsk = 0;

const send = (message) => process.stdout.write(`${JSON.stringify(message)}\n`);

function askFor(call, what, fields, signal) {
  const ask = ++lastAsk;
  return new Promise((resolve, reject) => {
    asks.set(ask, {
      answer: (answer) => (answer.error ? reject(new AnsweredError(answer)) : resolve(answer)),
      within: AsyncResource.bind((task) => task()),
    });
    signal?.addEventListener("abort", () => reject(signal.reason));
    send({ ask, call, what, ...fields });
  }).finally(() => asks.delete(ask));
}

function describe(error) {
  const causes = [];
  for (let cause = error; cause; cause = cause.cause) causes.push(cause);
  const message = causes.map((cause) => cause.message || cause.constructor.name).join(": ");
  if (error instanceof ShedError) {
    return { kind: "shed", message, retry_after_ms: Math.round(error.retryAfter * 1000) };
  }
  if (error instanceof AnsweredError) return { kind: "loader", message };
  const kinds = { AbortError: "cancelled", TimeoutError: "deadline" };
  return { kind: error instanceof DOMException ? kinds[error.name] : "other", message };
}

async function perform(call) {
  const { id, op, cache, deadline_ms } = call;
  if (op === "cancel") return void running.get(call.call)?.abort();
  const ask = askFor.bind(null, id);
  if (op === "open") return void caches.set(cache, await open(connect, call, ask));
  const opened = caches.get(cache);
  if (op === "disconnect") caches.delete(cache);
  const controller = new AbortController();
  const signal = deadline_ms === undefined ? controller.signal : AbortSignal.timeout(deadline_ms);
  running.set(id, controller);
  try {
    return await calls[op](opened, call, { signal, ask });
  } finally {
    running.delete(id);
  }
}

/** In the protocol, a field that is null is not given. */
function withoutNulls(fields) {
  return Object.fromEntries(Object.entries(fields ?? {}).filter(([, value]) => value !== null));
}

for await (const line of createInterface({ input: process.stdin })) {
  const message = withoutNulls(JSON.parse(line));
  if ("answer" in message) {
    asks.get(message.answer)?.answer(message);
    continue;
  }
  const { id, client, options } = message;
  const call = { ...message, client: withoutNulls(client), options: withoutNulls(options) };
  const within = asks.get(message.within)?.within ?? ((task) => task());
  within(() => perform(call)).then(
    (value) => send({ id, value }),
    (error) => send({ id, error: describe(error) }),
  );
}

for (const { answer } of asks.values()) answer({ error: "the suite has ended" });
for (const { cache, disconnect } of caches.values()) {
  await cache.close();
  await disconnect();
}
