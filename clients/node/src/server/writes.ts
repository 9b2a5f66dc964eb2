import type { Command } from "../clients/adapter.js";
import { encode, type Stored } from "../codec.js";
import { ms } from "../duration.js";
import type { Key } from "../key.js";
import { Entry } from "../loader.js";
import { override, requireTtl, type Policy } from "../policy.js";
import type { Server } from "./server.js";

/** A row that is ready to be stored. */
export interface Row {
  /** Null for "no such row". */
  readonly stored: Stored | null;
  /** It lacks the version, since a transaction may give the key a higher one. */
  readonly command: Command;
  readonly version: string | undefined;
}

/** Encodes a value or an `entry`. It throws on anything that could not be stored. */
export function prepareRow(server: Server, name: Key, given: unknown, base: Policy): Row {
  const isEntry = given instanceof Entry;
  const policy = isEntry ? override(base, given.options, server.adapter.prefix) : base;
  const stored = encode(policy.codec, isEntry ? given.value : given);
  const command = stored === null ? nullCommand(name, policy) : valueCommand(name, stored, policy);
  const { version, tags } = policy;
  if (tags.length > 0) command.push("TAGS", `${tags.length}`, ...tags.map((t) => server.name(t)));
  return { stored, command, version };
}

function valueCommand(name: Key, stored: Stored, policy: Policy): Command {
  const args = [stored, ms(requireTtl(policy)), ...jitterArgument(policy.jitter, 1)];
  return policy.stale
    ? ["cache.logicalset", name, ...args, "STALE", ms(policy.stale)]
    : ["cache.setjitter", name, ...args];
}

function nullCommand(name: Key, { nullTtl, ttl, jitter }: Policy): Command {
  if (nullTtl === undefined) return ["CACHE.SETNULL", name];
  // A jitter that suits a value's hour would swamp a null marker's few seconds.
  const scale = Math.min(1, nullTtl / (ttl ?? nullTtl));
  return ["CACHE.SETNULL", name, ms(nullTtl), ...jitterArgument(jitter, scale)];
}

function jitterArgument(jitter: Policy["jitter"], scale: number): string[] {
  if (jitter === undefined) return [];
  return [typeof jitter === "string" ? jitter : ms(jitter * scale)];
}
