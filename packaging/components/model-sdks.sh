#!/bin/sh
# Installs the current SDKs of the model vendors outside the repository, and checks the requests for
# each provider's default model against their types. No service is called.
#
# Needs python3 (3.11 or later) with venv.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

export MODEL_SDKS="${XDG_CACHE_HOME:-$HOME/.cache}/hermes-components/model-sdks"

[ -d "$MODEL_SDKS" ] || python3 -m venv "$MODEL_SDKS"
# Not pinned, since the point is to learn when a vendor has changed its API.
"$MODEL_SDKS/bin/pip" install --quiet --upgrade \
    anthropic cerebras-cloud-sdk google-genai groq mistralai openai openrouter together

exec "$(build_tests)" --ignored --nocapture real_models::requests
