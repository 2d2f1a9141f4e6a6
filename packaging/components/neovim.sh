#!/bin/sh
# Lints and type-checks the Neovim plugin, and runs the tests in which a headless Neovim uses it.
# Debian's Neovim is too old, so it comes from conda-forge, as does the type checker.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages lua-check
need_conda neovim nvim lua-language-server
bin=$COMPONENTS/neovim/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

luacheck --quiet --config .ci/luacheckrc packaging/nvim
VIMRUNTIME=$COMPONENTS/neovim/share/nvim/runtime "$bin/lua-language-server" --check packaging/nvim \
    --configpath "$PWD/.ci/luarc.json" --checklevel Warning --logpath "$scratch" --metapath "$scratch"

tests=$(build_tests)
TEST_NVIM=$bin/nvim "$tests" --ignored "${@:-neovim::}"
