#!/bin/bash
# Installs llama.cpp and a 135M model outside the repository (about 1.3 GB), and runs a tool call
# through llama-server in each of its three dialects. It takes minutes on one core.
#
# Needs micromamba, curl, and python3 with venv.
# Usage: packaging/components/llama-server.sh [--install-only]
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/components/llama/common.sh
. packaging/components/llama/common.sh

install_model SmolLM2-135M-Instruct
[[ ${1:-} != --install-only ]] || exit 0

cargo test --locked --test integration --no-run
serve SmolLM2-135M-Instruct template.jinja -c 4096 -t 1
HERMES_TEST_DEADLINE=600 cargo test --locked --test integration real_models::llama -- --ignored
