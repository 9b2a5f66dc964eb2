// The package, installed outside the checkout as its README says.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { copyFile, cp, mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { after, before, describe, it } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { plainClient, STANDALONE } from "./support.mjs";

const source = fileURLToPath(new URL("..", import.meta.url));
const read = (path) => readFile(join(source, path), "utf8");
const { packages } = JSON.parse(await read("package-lock.json"));
const app = await mkdtemp(join(tmpdir(), "cacheguard-app-"));
after(() => rm(app, { recursive: true }));

/** Resolves when the program ends, which it must do by itself. */
async function run(program, args, env = {}) {
  const options = { cwd: app, env: { ...process.env, REDIS_URL: STANDALONE, ...env } };
  const { stdout, stderr } = await promisify(execFile)(program, args, options).catch((error) =>
    assert.fail(error.message + error.stdout),
  );
  return stdout + stderr;
}

async function runScript(extension, script, env) {
  const name = `${randomUUID()}.${extension}`;
  await writeFile(join(app, name), script);
  return run(process.execPath, [name], env);
}

const locked = (name) => `${name}@${packages[`node_modules/${name}`].version}`;
const install = (...specs) =>
  run("npm", ["install", "--prefer-offline", "--no-audit", "--no-fund", ...specs]);

before(async () => {
  await writeFile(join(app, "package.json"), "{}");
  // clients/test has built it, and other tests are running that build.
  const tarball = await run("npm", ["pack", "--silent", "--ignore-scripts", source]);
  await install(`./${tarball.trim()}`, locked("redis"));
});

describe("with node-redis alone", () => {
  for (const [extension, database] of [
    ["mjs", 5],
    ["cjs", 6],
  ]) {
    it(`runs the README's example as .${extension}`, async () => {
      let [, example] = /```js\n(.*?)```/s.exec(await read("README.md"));
      if (extension === "cjs") {
        const body = example.replace(/^import (.*) from (.*);/gm, "const $1 = require($2);");
        example = `(async () => {\n${body}\n})();`;
      }
      const output = await runScript(extension, example, {
        REDIS_URL: `${STANDALONE}/${database}`,
      });
      assert.equal(output, `${/\/\/ (\{.*\})/.exec(example)[1]}\n`);
      const { client } = await plainClient({ database });
      assert.deepEqual(JSON.parse(await client.get("product:42")), { id: 42, name: "Lamp" });
    });
  }

  it("gives import and require the same exports", async () => {
    const script = `
      import assert from "node:assert/strict";
      import { createRequire } from "node:module";
      import * as imported from "cacheguard";
      const require = createRequire(import.meta.url);
      assert.throws(() => require("ioredis"), { code: "MODULE_NOT_FOUND" });
      const required = Object.entries(require("cacheguard"));
      for (const [name, value] of required) assert.equal(imported[name], value);
      console.log(required.length > 0);`;
    assert.equal(await runScript("mjs", script), "true\n");
  });
});

it("describes the same package at the repository's root", async () => {
  const manifests = await Promise.all(["package.json", "../../package.json"].map(read));
  const [own, root] = manifests.map((text) => JSON.parse(text));
  for (const field of Object.keys(root)) {
    if (/description|private|scripts|devDependencies/.test(field)) continue;
    assert.deepEqual(root[field], own[field], field);
  }
});

it("installs from a git URL by the README's line", async () => {
  const [repository, consumer] = [join(app, "repository"), join(app, "consumer")];
  const filter = (path) => !["node_modules", "dist"].includes(basename(path));
  await cp(source, join(repository, "clients/node"), { recursive: true, filter });
  await copyFile(join(source, "../../package.json"), join(repository, "package.json"));
  await mkdir(consumer);
  await writeFile(join(consumer, "package.json"), "{}");
  const [line] = /^npm install "git.*/m.exec(await read("README.md"));
  const script = `
    git init -q repository && git -C repository add .
    git -C repository -c user.name=test -c user.email=test@localhost commit -qm "The package"
    cd consumer && ${line} >&2
    node -p 'require.resolve("cacheguard") + typeof require("cacheguard").transaction'`;
  const env = { REPOSITORY_URL: `file://${repository}`, npm_config_prefer_offline: "true" };
  assert.match(await run("sh", ["-ec", script], env), /^.*consumer.node_modules.*function\n/);
});

describe("with both clients", { concurrency: true }, () => {
  before(() => install(locked("ioredis"), locked("@types/node")));

  it("has types for import and require", async () => {
    const files = ["types.mts", "types.cts"];
    for (const file of files) await copyFile(join(source, "test/types.ts"), join(app, file));
    const tsc = join(source, "node_modules/typescript/bin/tsc");
    const flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "node16"];
    assert.equal(await run(process.execPath, [tsc, ...flags, ...files]), "");
  });

  const CLIENTS = {
    "node-redis": `await (await import("redis")).createClient({ url, pingInterval: 50 }).connect()`,
    ioredis: `new (await import("ioredis")).Redis(url)`,
  };
  // A program need not call cache.close(). What keeps a process alive is listed, so
  // that a timer or a socket is caught even if it would end by itself.
  for (const [name, connect] of Object.entries(CLIENTS)) {
    for (const closes of [true, false]) {
      it(`keeps no process alive, with ${name} and ${closes ? "" : "no "}close`, async () => {
        const [plain, key] = [await plainClient(), randomUUID()];
        const token = await plain.lock(key);
        const script = `
          import { once } from "node:events";
          import { setTimeout as sleep } from "node:timers/promises";
          import { Cache } from "cacheguard";
          const url = process.env.REDIS_URL;
          const client = ${connect};
          const cache = new Cache(client, { ttl: 60, maxWait: "1h" });
          await cache.fetch("${key}", () => "row");
          if (${closes}) {
            cache.queue("${key}:queue").work(() => {});
            await new Promise((loading) =>
              cache.fetch("${key}:slow", () => new Promise(loading)).catch(() => {}),
            );
            await cache.close();
          }
          await Promise.all([once(client, "end"), client.quit()]);
          await sleep(0);
          await new Promise(setImmediate);
          console.log(process.getActiveResourcesInfo().filter((kind) => /TCP|Timeout/.test(kind)));`;
        const output = runScript("mjs", script);
        await Promise.race([plain.awaitWaiter(key), output]);
        await plain.call("CACHE.UNLOCK", key, token);
        assert.equal(await output, "[]\n");
        assert.equal(await plain.client.exists(`${key}:slow`), 0);
      });
    }
  }
});
