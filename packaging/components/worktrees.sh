#!/bin/sh
# Tests the mounts of worktrees, also on two real projects with their dependencies. Run as root, it
# does so as an ordinary user too.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages bubblewrap gcc git python3-dev python3-venv
type npm >/dev/null || need_packages npm
export HERMES_TEST_PROJECTS="$COMPONENTS/projects"
if [ ! -d "$HERMES_TEST_PROJECTS" ]; then
    mkdir -p "$COMPONENTS"
    made=$(mktemp -d "$COMPONENTS/unfinished.XXXXXX")
    (
        cd "$made"
        mkdir markupsafe minimist
        /usr/bin/python3 -m venv tools
        tools/bin/pip download --quiet --dest wheels pytest setuptools wheel
        tools/bin/pip download --quiet --no-deps --no-binary markupsafe --dest source markupsafe==2.1.5
        tar -C markupsafe --strip-components=1 -xf source/*.tar.gz
        tar -C minimist --strip-components=1 -xf "$(npm pack --silent minimist@1.2.8)"
        npm install --prefix minimist --silent --ignore-scripts --no-audit
    )
    chmod -R a+rX "$made"
    mv "$made" "$HERMES_TEST_PROJECTS"
fi
tests=$(build_tests)
[ $# != 0 ] || set -- changes::mounts:: changes::layers::
test_as_root_and_ordinary_user "$tests" --ignored "$@"
