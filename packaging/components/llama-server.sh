#!/bin/bash
# Installs llama.cpp and a 135M model outside the repository (about 1.3 GB), and runs a tool call
# through llama-server in each of its three dialects. It takes minutes on one core.
#
# Needs micromamba, curl, and python3 with venv.
# Usage: packaging/components/llama-server.sh [--install-only]
set -euo pipefail

folder=${XDG_CACHE_HOME:-$HOME/.cache}/hermes-components/llama
cd "$(dirname "$0")/../.."
parts=packaging/components/llama

if [[ ! -x $folder/env/bin/llama-server ]]; then
    micromamba create --quiet -y -p "$folder/env" -c conda-forge 'llama.cpp=*=cpu*'
fi
if [[ ! -f $folder/model.gguf ]]; then
    python3 -m venv "$folder/venv"
    "$folder/venv/bin/pip" install --quiet gguf huggingface_hub
    for file in config.json tokenizer.json model.safetensors; do
        "$folder/venv/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct "$file" --local-dir "$folder/weights"
    done
    "$folder/venv/bin/python" "$parts/to_gguf.py" "$folder/weights" "$folder/model.part"
    mv "$folder/model.part" "$folder/model.gguf"
fi
[[ ${1:-} != --install-only ]] || exit 0

cargo test --locked --test integration --no-run
port=$(python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])')
"$folder/env/bin/llama-server" -m "$folder/model.gguf" --jinja --chat-template-file "$parts/template.jinja" \
    --host 127.0.0.1 --port "$port" -c 4096 -np 1 -t 1 --temp 0 --offline >"$folder/server.log" 2>&1 &
pid=$!
trap 'kill "$pid"' EXIT
url=http://127.0.0.1:$port
curl --noproxy '*' --silent --fail --retry 120 --retry-delay 1 --retry-all-errors "$url/health" >/dev/null

LLAMA_SERVER_URL=$url HERMES_TEST_DEADLINE=600 \
    cargo test --locked --test integration real_models::llama -- --ignored
