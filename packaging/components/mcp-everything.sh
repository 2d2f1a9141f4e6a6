#!/bin/sh
# Tests MCP against the protocol's reference server, over stdio and streamable HTTP. The server
# listens on every interface and has a tool that shows its environment, so the test gets a network
# of its own and no variables.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

command -v npm >/dev/null || need_packages nodejs npm
need_packages iproute2
prefix=$COMPONENTS/mcp-everything
server=$prefix/node_modules/.bin/mcp-server-everything
[ -e "$server" ] || npm install --silent --ignore-scripts --prefix "$prefix" \
    @modelcontextprotocol/server-everything@2026.8.31
tests=$(build_tests)
env -i PATH="$PATH" TEST_NODE="$(command -v node)" TEST_MCP_SERVER="$server" \
    unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
    "$tests" --ignored "${@:-mcp::the_reference_server}"
