#!/bin/sh
# Runs the tests of `hermes acp` with every message checked against the protocol's own schema, and
# the one in which the acpx client drives it. Forking is only in the unstable form of the schema.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

command -v npm >/dev/null || need_packages nodejs npm
prefix=$COMPONENTS/acp
acpx=$prefix/node_modules/.bin/acpx
[ -e "$acpx" ] || npm install --silent --ignore-scripts --prefix "$prefix" \
    acpx@0.1.15 @agentclientprotocol/sdk@2.12.1
tests=$(build_tests)
TEST_NODE=$(command -v node) TEST_ACPX=$acpx \
    TEST_ACP_SCHEMA=$prefix/node_modules/@agentclientprotocol/sdk/schema/v1/schema.unstable.json \
    "$tests" --include-ignored "${@:-acp::}"
