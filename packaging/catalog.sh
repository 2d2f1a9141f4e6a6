#!/bin/bash
# Makes the catalogue of models that ships with Hermes, from the latest releases of genai-prices and
# LiteLLM. It serves their data on loopback and runs the refresh of `hermes update` on it, so what
# ships and what is downloaded come from one converter.
#
# Needs python3 with venv. Usage: packaging/catalog.sh [PATH/TO/hermesd]
set -euo pipefail
cd "$(dirname "$0")/.."

[[ $# -gt 0 ]] || cargo build --locked --bin hermesd
hermesd=${1:-target/debug/hermesd}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

python3 -m venv "$folder/venv"
"$folder/venv/bin/pip" install --quiet genai-prices
"$folder/venv/bin/pip" install --quiet --no-deps --no-compile litellm
"$folder/venv/bin/python" packaging/catalog/convert.py "$hermesd" "$folder/home"
cp "$folder/home/cache/models/catalog.json" daemon/model/src/catalog/data.json
