#!/bin/sh
# Tests an agent with a browser: Playwright's MCP server and Debian's Chromium, on a page that the
# agent serves itself. The test gets a network of its own, so that the browser reaches nothing else.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

command -v npm >/dev/null || need_packages nodejs npm
need_packages chromium iproute2 python3
prefix=$COMPONENTS/playwright-mcp
server=$prefix/node_modules/.bin/playwright-mcp
[ -e "$server" ] || npm install --silent --ignore-scripts --prefix "$prefix" @playwright/mcp@0.0.86
tests=$(build_tests)
env -i PATH="$PATH" TEST_NODE="$(command -v node)" TEST_MCP_SERVER="$server" \
    unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
    "$tests" --ignored "${@:-mcp::browser::}"
