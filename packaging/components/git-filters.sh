#!/bin/sh
# Tests worktrees, merges and undos with the real Git LFS and git-crypt, with too old a git, and
# without namespaces. Run it as root.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages bubblewrap git git-crypt git-lfs python3
tests=$(build_tests)
[ $# != 0 ] || set -- changes::repositories:: changes::checks::
"$tests" --ignored "$@"
