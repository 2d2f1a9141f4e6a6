#!/bin/sh
# Installs grammY, discord.js and telegram-test-api outside the repository, and runs the tests in which
# the first two speak to our fakes and we speak to the third. They run in a network with loopback only.
#
# Needs node (20 or later), npm, unshare, ip, and user namespaces.
# Usage: packaging/components/chat-clients.sh [FOLDER FOR THE PACKAGES]
set -eu

folder=$(realpath -m "${1:-${XDG_CACHE_HOME:-$HOME/.cache}/hermes-components/chat-clients}")
cd "$(dirname "$0")/../.."

if [ ! -d "$folder/node_modules/grammy" ]; then
    npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund \
        grammy@1 discord.js@14 telegram-test-api@4.2.1
fi

# Built first, since cargo may need the network.
cargo test --locked --test integration --no-run

NODE=$(command -v node) NODE_PATH=$folder/node_modules PATH=$PATH:/usr/sbin:/sbin \
    exec unshare --map-root-user --net sh -ec '
    ip link set lo up
    exec cargo test --offline --test integration outsiders::chat_clients -- --ignored'
