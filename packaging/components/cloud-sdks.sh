#!/bin/sh
# Installs the SDKs of Modal, Daytona and Vercel outside the repository, and runs the tests that
# need them. These use fakes of the services, in a network of their own with loopback only.
#
# Needs python3 (3.11 or later) with venv, node with npm, unshare, ip, and user namespaces.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

export CLOUD_SDKS="${XDG_CACHE_HOME:-$HOME/.cache}/hermes-components/cloud-sdks"

command -v npm >/dev/null || need_packages nodejs npm
if ! "$CLOUD_SDKS/bin/python" -c 'import modal, daytona' 2>/dev/null; then
    python3 -m venv "$CLOUD_SDKS"
    "$CLOUD_SDKS/bin/pip" install --quiet modal==1.7.1 daytona==2.17.0
fi
[ -d "$CLOUD_SDKS/js/node_modules/@vercel/sandbox" ] ||
    npm install --silent --ignore-scripts --prefix "$CLOUD_SDKS/js" @vercel/sandbox@3.9.1

tests=$(build_tests)
CLOUD_NODE=$(command -v node) exec unshare --map-root-user --net \
    sh -ec 'ip link set lo up; exec "$@"' sh "$tests" --ignored "${@:-backends::cloud::}"
