import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["dist"] },
  { languageOptions: { globals: globals.node } },
  js.configs.recommended,
  ...typescript.configs.strict,
  {
    files: ["src/**"],
    ignores: ["src/clients/internals.ts"],
    rules: { "no-restricted-syntax": ["error", "Identifier[name=/^_./]"] },
  },
];
