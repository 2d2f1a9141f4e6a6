#!/bin/bash
# Installs aimock, a mock of the model APIs that others wrote, outside the repository, and runs a
# tool call through it in each of the four dialects.
#
# Needs node and npm.
# Usage: packaging/components/aimock.sh [--install-only]
set -euo pipefail

folder=${XDG_CACHE_HOME:-$HOME/.cache}/hermes-components/aimock
cd "$(dirname "$0")/../.."

if [[ ! -d $folder/node_modules/@copilotkit/aimock ]]; then
    type npm >/dev/null 2>&1 || { apt-get update && apt-get install -y --no-install-recommends npm; }
    mkdir -p "$folder"
    npm install --silent --ignore-scripts --prefix "$folder" @copilotkit/aimock@1.44.0
fi
[[ ${1:-} != --install-only ]] || exit 0

coproc server {
    NODE_PATH=$folder/node_modules exec node -e '
        const { LLMock } = require("@copilotkit/aimock");
        const mock = new LLMock({ port: 0, host: "127.0.0.1" });
        const result = (request) => request.messages.find((message) => message.role === "tool");
        const call = { name: "read_file", arguments: JSON.stringify({ path: "a.txt" }) };
        mock.on({ predicate: (request) => JSON.stringify(result(request) ?? "").includes("plum") },
            { content: "It says plum." });
        mock.on({ predicate: (request) => !result(request) }, { toolCalls: [call] });
        mock.start().then(console.log);'
}
pid=$!
trap 'kill "$pid"' EXIT
read -r -t 60 url <&"${server[0]}"

AIMOCK_URL=$url cargo test --locked --test integration real_models::aimock -- --ignored
