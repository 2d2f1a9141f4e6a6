#!/bin/bash
# Installs llama.cpp and SmolLM2-1.7B outside the repository (about 3 GB, and 3.5 GB more meanwhile),
# and gives it ten small tasks with the real prompt. The model is weak, so only our side is judged.
# It takes too long for CI, and needs idle cores.
#
# Needs micromamba, curl, and python3 with venv.
# Usage: packaging/components/small-model.sh [--install-only]
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/components/llama/common.sh
. packaging/components/llama/common.sh

install_model SmolLM2-1.7B-Instruct
[[ ${1:-} != --install-only ]] || exit 0

cargo test --locked --test integration --no-run
serve SmolLM2-1.7B-Instruct whole-prompt.jinja -c 8192 -t "$(nproc)"
HERMES_TEST_DEADLINE=1800 cargo test --locked --test integration real_models::a_small_model -- --ignored --nocapture
