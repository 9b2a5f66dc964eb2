// `import` and `require` get the same classes, so `instanceof ShedError` holds across both.
export * from "./index.js";
