// Compiled against the installed package, as both an ES module and CommonJS. It is never run.

import { bytes, Cache, entry, json, jsonWith, ShedError, uncached, type Codec } from "cacheguard";
import { transaction } from "cacheguard";
import { Cluster, Redis } from "ioredis";
import { createClient, createClientPool, createCluster, createSentinel } from "redis";

type Same<A, B> = [A, B] extends [B, A] ? (0 extends 1 & A ? false : true) : false;
declare function typeOf<A>(value: A): { is<B>(same: Same<A, B> & true): void };

interface Product {
  name: string;
}
declare const products: Codec<Product>;
declare function findProduct(): Promise<Product | undefined>;

export async function use(): Promise<void> {
  new Cache(createClientPool());
  new Cache(createCluster({ rootNodes: [] }));
  new Cache(createSentinel({ name: "shop", sentinelRootNodes: [] }));
  new Cache(new Cluster([]));

  const texts: Cache = new Cache(createClient(), { stale: 60, maxWait: 1 });
  typeOf(await texts.fetch("key", 60, async () => "row")).is<string | null>(true);
  typeOf(await texts.fetch("key", 60, async () => null)).is<string | null>(true);
  typeOf(new ShedError(1).retryAfter).is<number>(true);
  // @ts-expect-error The text codec takes strings.
  await texts.fetch("key", 60, findProduct);
  typeOf(await texts.fetch("key", findProduct, { codec: json })).is<Product | null>(true);
  typeOf(await texts.fetch("k", () => Buffer.alloc(1), { codec: bytes })).is<Buffer | null>(true);

  const cache = new Cache(new Redis(), { codec: json, ttl: "5m" });
  typeOf(await cache.fetch("key", findProduct)).is<Product | null>(true);
  typeOf(await cache.fetch<Product>("key", findProduct, { stale: 1 })).is<Product | null>(true);
  const wrapped = await cache.fetch("key", async ({ floor }) => {
    const row = await findProduct();
    return row ? entry(row, { version: floor, tags: ["lamps"] }) : uncached(null);
  });
  typeOf(wrapped).is<Product | null>(true);
  const many = await cache.fetchMany(["key"], async () => new Map<string, Product>());
  typeOf(many).is<Map<string, Product | null>>(true);

  class Brand {
    constructor(readonly name: string) {}
  }
  const brand = () => cache.fetch("key", () => new Brand(""), { codec: jsonWith(Brand) });
  typeOf(await transaction(brand, { readOnly: true })).is<Brand | null>(true);

  const typed = new Cache(new Redis(), { codec: products, whenShed: () => ({ name: "" }) });
  await typed.putMany({ key: entry({ name: "Lamp" }, { version: 1n }) });
  // @ts-expect-error Not a product.
  await typed.put("key", "Lamp");
  typed
    .queue("queue")
    .work((writes) => typeOf(writes[0]?.value?.name).is<string | undefined>(true));
  typeOf(await typed.queue("queue").increment("key", 1n, () => 0)).is<bigint>(true);
}
