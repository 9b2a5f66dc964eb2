// `transaction` around real drivers, on PostgreSQL. The shared suite has its rules.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { after, before, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Cache, jsonWith, transaction } from "cacheguard";
import pg from "pg";
import { createClient } from "redis";
import { DataSource, EntityNotFoundError, EntitySchema } from "typeorm";
import { HOST, noQuery, plainClient, slowQuery, STANDALONE, until } from "./support.mjs";

const DATABASE = `postgres://test@${HOST}:${process.env.POSTGRESQL_PORT}/postgres`;
const POOL_SIZE = 4;

class Product {
  stock = 0;
}
const columns = {
  id: { type: "uuid", primary: true },
  stock: { type: "int" },
  added: { type: "timestamptz", createDate: true },
};
const entities = [new EntitySchema({ name: "Product", target: Product, columns })];
const orm = new DataSource({ type: "postgres", url: DATABASE, entities, poolSize: POOL_SIZE });
const pool = new pg.Pool({ connectionString: DATABASE, max: POOL_SIZE });
const client = createClient({ url: STANDALONE });
const cache = new Cache(client, { ttl: "1h", maxWait: "1h", codec: jsonWith(Product) });

before(async () => {
  await Promise.all([client.connect(), orm.initialize()]);
  await orm.synchronize();
  // The server keeps a history from its first LAG, and refuses views that are older.
  await transaction(() => cache.invalidate(randomUUID()));
  await sleep(10);
});

after(async () => {
  await cache.close();
  await Promise.all([client.close(), orm.destroy(), pool.end()]);
});

const DRIVERS = {
  pg: {
    outside: pool,
    async begin(work) {
      const db = await pool.connect();
      try {
        await db.query("BEGIN ISOLATION LEVEL REPEATABLE READ");
        const result = await work(db);
        await db.query("COMMIT");
        return result;
      } catch (error) {
        await db.query("ROLLBACK");
        throw error;
      } finally {
        db.release();
      }
    },
    find: async (db, id) => (await db.query("SELECT * FROM product WHERE id = $1", [id])).rows[0],
    restock: (db, id) => db.query("UPDATE product SET stock = stock + 1 WHERE id = $1", [id]),
  },
  TypeORM: {
    outside: orm.manager,
    begin: (work) => orm.transaction("REPEATABLE READ", work),
    find: (db, id) => db.findOneBy(Product, { id }),
    restock: (db, id) => db.increment(Product, { id }, "stock", 1),
  },
};

async function insert() {
  const id = randomUUID();
  await pool.query("INSERT INTO product (id, stock) VALUES ($1, 0)", [id]);
  return id;
}

for (const [name, { outside, begin, find, restock }] of Object.entries(DRIVERS)) {
  const write = (work) => transaction(() => begin(work));
  const read = (work) => transaction(() => begin(work), { readOnly: true });
  const stock = async (db, id) => (await cache.fetch(id, () => find(db, id))).stock;
  const change = (db, id) => restock(db, id).then(() => cache.invalidate(id));

  describe(name, () => {
    it("gives a hit that equals the row, with its class and its Date", async () => {
      const id = await insert();
      await write((db) => stock(db, id));
      assert.deepEqual(await cache.fetch(id, noQuery), await find(outside, id));
    });

    it("caches no row from an old snapshot", async () => {
      const id = await insert();
      await read(async (db) => {
        await find(db, id);
        await restock(outside, id);
        await client.del(id);
        assert.equal(await stock(db, id), 0);
      });
      assert.equal(await stock(outside, id), 1);
    });

    it("puts no row from an old snapshot", async () => {
      const [id, pause] = [await insert(), slowQuery()];
      const warming = read(async (db) => {
        const row = await find(db, id);
        await pause.run();
        await cache.put(id, row);
      });
      await until(() => pause.calls === 1);
      await write((db) => change(db, id));
      pause.finish();
      await warming;
      assert.equal(await stock(outside, id), 1);
    });

    it("shows a writer its own row, and caches none that is rolled back", async () => {
      const [id, error] = [await insert(), new Error("out of stock")];
      const failing = write(async (db) => {
        await restock(db, id);
        assert.equal(await stock(db, id), 1);
        throw error;
      });
      await assert.rejects(failing, (thrown) => thrown === error);
      assert.equal(await stock(outside, id), 0);
    });

    it("lets a loader have a connection when waiters hold them all", async () => {
      const [id, start] = [await insert(), slowQuery()];
      const starved = cache.fetch(id, () => start.run().then(() => find(outside, id)));
      await until(() => start.calls === 1);
      let connected = 0;
      const readers = Array.from({ length: 3 * POOL_SIZE }, () =>
        read((db) => {
          if (++connected === POOL_SIZE) start.finish();
          return stock(db, id);
        }),
      );
      assert.deepEqual(
        new Set([(await starved).stock, ...(await Promise.all(readers))]),
        new Set([0]),
      );
    });

    it("gives no reader the old row after a commit, under concurrent updates", async () => {
      const id = await insert();
      let committed = 0;
      const reader = async (inTransaction) => {
        while (committed < 40) {
          const least = committed;
          const seen = await (inTransaction ? read((db) => stock(db, id)) : stock(outside, id));
          assert.ok(seen >= least, `read ${seen} after the commit of ${least}`);
        }
      };
      const writer = async () => {
        while (committed < 40) {
          await transaction(async () => {
            await begin((db) => change(db, id));
            committed++;
            await sleep(10); // Time for readers, before the change is closed.
          });
        }
      };
      await Promise.all([writer(), ...[true, true, false, false].map(reader)]);
      assert.equal(await stock(outside, id), 40);
    });
  });
}

it("keeps no old row when a write commits after its driver has given up", async (t) => {
  const [id, { find }, blocker] = [await insert(), DRIVERS.pg, await pool.connect()];
  const stock = async () => (await cache.fetch(id, () => find(pool, id))).stock;
  t.after(() => blocker.release());
  await blocker.query(`BEGIN; SELECT FROM product WHERE id = '${id}' FOR UPDATE`);
  const text = "UPDATE product SET stock = 1 WHERE id = $1";
  const update = () => pool.query({ text, values: [id], query_timeout: 200 });
  await assert.rejects(
    transaction(() => cache.invalidate(id).then(update)),
    /timeout/,
  );
  assert.equal(await stock(), 0);
  await blocker.query("COMMIT");
  const deadline = performance.now() + 20_000;
  await until(async () => (await stock()) === 1 || performance.now() > deadline);
  assert.equal(await stock(), 1);
});

it("puts a row that it has only read, if that has not changed", async () => {
  const key = randomUUID();
  await transaction(() => cache.put(key, "row"), { readOnly: true });
  assert.equal(await cache.fetch(key, noQuery), "row");
});

it("follows TypeORM's savepoints", async () => {
  const [kept, undone] = [await insert(), await insert()];
  const putRestocked = async (db, id) => {
    await DRIVERS.TypeORM.restock(db, id);
    await cache.put(id, await db.findOneBy(Product, { id }));
    if (id === undone) throw new Error("undone");
  };
  await transaction(() =>
    orm.transaction(async (db) => {
      const nested = (id) => transaction(() => db.transaction((inner) => putRestocked(inner, id)));
      await nested(kept);
      await assert.rejects(nested(undone), /undone/);
    }),
  );
  assert.equal((await cache.fetch(kept, noQuery)).stock, 1);
  assert.equal(await client.exists(undone), 0);
});

it("takes TypeORM's missing row as an answer, and not as a reason to serve a stale one", async () => {
  const id = randomUUID();
  await cache.put(id, "deleted", { stale: "1h" });
  await cache.invalidate(id, { stale: "1h" });
  const find = () => orm.manager.findOneByOrFail(Product, { id });
  await assert.rejects(cache.fetch(id, find, { stale: "1h" }), EntityNotFoundError);
});

it("takes it so with only its message, as older releases of TypeORM have it", async () => {
  const id = randomUUID();
  await cache.put(id, "deleted", { stale: "1h" });
  await cache.invalidate(id, { stale: "1h" });
  const missing = new Error(new EntityNotFoundError(Product, { id }).message);
  const call = cache.fetch(id, () => Promise.reject(missing), { stale: "1h" });
  await assert.rejects(call, missing);
});

it("closes a change that its body did not await, and lets go of a task that outlives it", async () => {
  const [key, pause, elsewhere] = [randomUUID(), slowQuery(), slowQuery()];
  const running = transaction(elsewhere.run);
  let task;
  await transaction(() => {
    void cache.invalidate(key);
    task = pause.run().then(() => cache.put(key, "row"));
  });
  assert.equal(await client.sendCommand(["CACHE.INSPECT", key]), null);
  pause.finish();
  await task;
  assert.equal(await cache.fetch(key, noQuery), "row");
  elsewhere.finish();
  await running;
});

it("keeps a nested transaction's changes open when it outlives the outer one", async () => {
  const [id, other, pause] = [await insert(), await insert(), slowQuery()];
  const { begin, find, restock } = DRIVERS.pg;
  const stock = async (db, key) => (await cache.fetch(key, () => find(db, key))).stock;
  const undone = async (db) => {
    await restock(db, id);
    await cache.put(id, await find(db, id));
    await pause.run();
    await restock(db, other);
    assert.equal(await stock(db, other), 1);
    throw new Error("undone");
  };
  let task;
  await transaction(async () => {
    task = transaction(() => begin(undone));
    await until(() => pause.calls === 1);
  });
  pause.finish();
  await assert.rejects(task, /undone/);
  assert.deepEqual([await stock(pool, id), await stock(pool, other)], [0, 0]);
});

it("closes a key that it invalidated twice with the stricter of each option", async (t) => {
  const key = randomUUID();
  const lines = await (await plainClient()).watch(t, key);
  await transaction(async () => {
    await cache.invalidate(key, { again: "9s", version: 7, hold: "8s" });
    await cache.invalidate(key, { again: "1s", version: 6, hold: "1s" });
    await cache.invalidate(key);
  });
  await until(() => lines.some((line) => line.includes("CLOSE")));
  assert.match(lines.join().replaceAll('"', ""), /AGAIN 9000ms VERSION 7 HOLD 8000ms CLOSE/);
});

it("neither serves nor puts a row that a cache on another client has changed since", async (t) => {
  const [key, hit] = [randomUUID(), randomUUID()];
  const other = new Cache((await plainClient()).client, { ttl: "1h" });
  t.after(() => other.close());
  const lines = await (await plainClient()).watch(t, key);
  await transaction(async () => {
    await other.invalidate(hit);
    await client.set(hit, '"old"', { EX: 60 });
    assert.equal(await cache.fetch(hit, () => "new"), "new");
    await cache.put(key, "old");
    await other.invalidate(key);
  });
  await until(() => lines.filter((line) => line.includes("CLOSE")).length === 2);
  assert.doesNotMatch(lines.join(), /old/);
});

it("drops a put whose tag it invalidates afterwards, and no other", async () => {
  const [tagged, untagged, tag] = Array.from({ length: 3 }, () => randomUUID());
  await transaction(async () => {
    await cache.invalidateTag(tag);
    await cache.put(tagged, "old", { tags: [tag] });
    await cache.put(untagged, "kept");
    await cache.invalidateTag(tag);
  });
  const rows = [tagged, untagged].map((key) => cache.fetch(key, () => "new"));
  assert.deepEqual(await Promise.all(rows), ["new", "kept"]);
});

it("commits though Redis has failed and the logger throws", async () => {
  const logger = { warn: () => assert.fail("a broken logger") };
  const down = new Cache(createClient({ url: STANDALONE }), { logger });
  const warned = once(process, "warning");
  assert.equal(await transaction(() => down.invalidate("key").then(() => "done")), "done");
  assert.match((await warned)[0].message, /could not open a change/);
});

it("refuses a body that is already running", async () => {
  await assert.rejects(transaction(Promise.resolve()), /body must be a function/);
});
