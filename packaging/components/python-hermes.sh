#!/bin/sh
# Installs the Python program, Hermes Agent, outside the repository, and runs the test in which it
# shares a home with us. The test runs in a network of its own, with loopback only.
#
# Needs python3 (3.11 to 3.13) with venv, unshare, ip, and user namespaces.
# Usage: packaging/components/python-hermes.sh [FOLDER FOR THE VIRTUAL ENVIRONMENT]
set -eu

venv=$(realpath -m "${1:-${XDG_CACHE_HOME:-$HOME/.cache}/hermes-components/python-hermes}")
cd "$(dirname "$0")/../.."

if [ ! -x "$venv/bin/hermes" ]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet hermes-agent==0.19.0
fi

# Built first, since cargo may need the network.
cargo test --locked --test integration --no-run

PYTHON_HERMES=$venv/bin/hermes PATH=$PATH:/usr/sbin:/sbin exec unshare --map-root-user --net sh -ec '
    ip link set lo up
    exec cargo test --offline --test integration python_hermes:: -- --ignored'
