import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["dist"] },
  { languageOptions: { globals: globals.node } },
  js.configs.recommended,
  ...typescript.configs.strict,
];
