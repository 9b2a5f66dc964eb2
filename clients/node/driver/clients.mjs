// Makes each kind of client as an application would, from the suite's `client` object.

import { readFileSync } from "node:fs";

const host = "127.0.0.1";
const ignore = () => {};

async function nodeRedis(given) {
  const { createClient, createClientPool, createCluster, createSentinel, RESP_TYPES } =
    await import("redis");
  const nodes = given.ports.map((port) => ({ host, port }));
  const socket = {
    ...(given.tls_ca && { tls: true, ca: readFileSync(given.tls_ca) }),
    ...(given.timeout_ms && { connectTimeout: given.timeout_ms }),
  };
  const { username, password, database, name } = given;
  const node = { username, password, database, name, socket };
  const otherTypes = {
    [RESP_TYPES.BLOB_STRING]: Buffer,
    [RESP_TYPES.SIMPLE_STRING]: Buffer,
    [RESP_TYPES.NUMBER]: String,
  };
  const common = {
    RESP: given.protocol,
    keyPrefix: given.key_prefix,
    commandOptions: {
      ...(given.timeout_ms && { timeout: given.timeout_ms, rejectInFlight: true }),
      ...(given.other_reply_types && { typeMapping: otherTypes }),
    },
  };
  const make = {
    standalone() {
      const options = { ...common, ...node, socket: { ...socket, ...nodes[0] } };
      if (!given.pool_size) return createClient(options);
      return createClientPool(options, { maximum: given.pool_size });
    },
    cluster: () =>
      createCluster({
        ...common,
        rootNodes: nodes.map((address) => ({ socket: address })),
        defaults: node,
        useReplicas: given.read_from_replicas,
      }),
    sentinel: () =>
      createSentinel({
        ...common,
        name: given.master,
        sentinelRootNodes: nodes,
        nodeClientOptions: node,
        sentinelClientOptions: { socket },
        replicaPoolSize: given.read_from_replicas ? 1 : 0,
      }),
  };
  const client = make[given.topology]();
  const failed = new Promise((resolve) => client.on("error", resolve));
  await Promise.race([client.connect(), failed]); // An application may start while Redis is down.
  return {
    client,
    setex: client.setEx.bind(client),
    del: client.del.bind(client),
    disconnect: () => client.destroy(),
  };
}

async function ioredis(given) {
  const { Cluster, Redis } = await import("ioredis");
  const nodes = given.ports.map((port) => ({ host, port }));
  const tls = given.tls_ca && { ca: readFileSync(given.tls_ca) };
  const options = {
    username: given.username,
    password: given.password,
    db: given.database,
    connectionName: given.name,
    protocol: given.protocol,
    keyPrefix: given.key_prefix,
    commandTimeout: given.timeout_ms,
    connectTimeout: given.timeout_ms,
    stringNumbers: given.other_reply_types,
    tls,
  };
  const make = {
    standalone: () => new Redis({ ...options, ...nodes[0] }),
    cluster: () =>
      new Cluster(nodes, {
        redisOptions: options,
        scaleReads: given.read_from_replicas ? "slave" : "master",
      }),
    sentinel: () =>
      new Redis({
        ...options,
        name: given.master,
        sentinels: nodes,
        role: given.read_from_replicas ? "slave" : "master",
        failoverDetector: true,
        ...(tls && { sentinelTLS: tls, enableTLSForSentinelMode: true }),
      }),
  };
  const client = make[given.topology]();
  client.on("error", ignore);
  await new Promise((resolve) => client.once("ready", resolve).once("error", resolve));
  // A client of a replica cannot write, so such an application has a second one.
  const writer = client.options.role === "slave" ? client.duplicate({ role: "master" }) : client;
  return {
    client,
    setex: writer.setex.bind(writer),
    del: writer.del.bind(writer),
    disconnect: () => new Set([client, writer]).forEach((each) => each.disconnect()),
  };
}

export const connectors = { "node-redis": nodeRedis, ioredis };
