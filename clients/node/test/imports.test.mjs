import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { it } from "node:test";

const source = new URL("../src/", import.meta.url);

it("has no circle of imports, even of types", () => {
  const done = new Set();
  const visit = (file, path) => {
    assert.ok(!path.includes(file), [...path, file].join(" > "));
    if (done.has(file)) return;
    for (const [, name] of readFileSync(new URL(file), "utf8").matchAll(/from "(\..*)\.js"/g)) {
      visit(new URL(`${name}.ts`, file).href, [...path, file]);
    }
    done.add(file);
  };
  visit(new URL("index.ts", source).href, []);
  assert.ok(done.size > 30);
});
