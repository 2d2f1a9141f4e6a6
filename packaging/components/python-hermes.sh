#!/bin/sh
# Installs the Python program, Hermes Agent, outside the repository, and runs the tests in which it
# shares a home and a bot token with us. They run in a network of their own, with loopback only,
# and see no other processes, since the Python program signals whatever it takes for a gateway.
#
# Needs python3 (3.11 to 3.13) with venv, unshare, ip, and user namespaces.
# Usage: packaging/components/python-hermes.sh [FOLDER FOR THE VIRTUAL ENVIRONMENT]
set -eu

venv=$(realpath -m "${1:-${XDG_CACHE_HOME:-$HOME/.cache}/hermes-components/python-hermes}")
cd "$(dirname "$0")/../.."

if [ ! -x "$venv/bin/hermes" ]; then
    python3 -m venv "$venv"
fi
"$venv/bin/pip" install --quiet hermes-agent==0.19.0 'python-telegram-bot[webhooks]==22.6'

# Built first, since cargo may need the network.
cargo test --locked --test integration --no-run

PYTHON_HERMES=$venv/bin/hermes PATH=$PATH:/usr/sbin:/sbin \
    exec unshare --map-root-user --net --pid --fork --mount-proc sh -ec '
    ip link set lo up
    exec cargo test --offline --test integration python_hermes -- --ignored'
