// The packages are installed outside the repository, and found by NODE_PATH.
module.exports = [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").node },
    rules: { "no-unused-vars": ["error", { ignoreRestSiblings: true }] },
  },
];
