#!/bin/sh
# Runs the client scenarios of the official MCP conformance suite: all of them, or those that match
# the patterns given, such as 'auth/*'. Its servers listen on every interface, so they get a network
# of their own. HERMES_BIN names a built `hermes`; without it, this builds one.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages iproute2 python3
# The suite needs a newer Node.js than Debian's.
need_conda node-22 nodejs=22
PATH=$COMPONENTS/node-22/bin:$PATH
suite=$COMPONENTS/mcp-conformance/node_modules/.bin/conformance
[ -e "$suite" ] || npm install --silent --ignore-scripts --prefix "$COMPONENTS/mcp-conformance" \
    @modelcontextprotocol/conformance@0.1.16
[ -n "${HERMES_BIN:-}" ] || cargo build --locked --bins

[ $# -gt 0 ] || set -- '*'
is_chosen() {
    name=$1
    shift
    for pattern; do
        # shellcheck disable=SC2254
        case $name in $pattern) return 0 ;; esac
    done
    return 1
}

logs=$(mktemp -d)
passed=0
failed=0
for scenario in $("$suite" list --client | sed -n 's/^  - \([^ ]*\).*/\1/p'); do
    is_chosen "$scenario" "$@" || continue
    reason=$(sed -n "s|^$scenario: ||p" packaging/components/mcp-conformance/not-applicable.txt)
    log=$logs/$(echo "$scenario" | tr / -).log
    if [ -n "$reason" ]; then
        echo "NOT RUN $scenario: $reason"
    elif env -i PATH="$PATH" HERMES_BIN="${HERMES_BIN:-$PWD/target/debug/hermes}" \
        unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
        "$suite" client --scenario "$scenario" --timeout 90000 \
        --command "python3 packaging/components/mcp-conformance/client.py" >"$log" 2>&1; then
        echo "ok      $scenario"
        passed=$((passed + 1))
    else
        echo "FAILED  $scenario: see $log"
        failed=$((failed + 1))
    fi
done
echo "$passed passed, $failed failed"
[ "$failed" = 0 ] && rm -r "$logs" && [ "$passed" -gt 0 ]
