# shellcheck shell=bash
# Shared by the scripts that run llama-server. They source it from the project's root.

folder=${XDG_CACHE_HOME:-$HOME/.cache}/hermes-components/llama
parts=packaging/components/llama

# install_model NAME: llama.cpp, and HuggingFaceTB/NAME as $folder/NAME.gguf.
install_model() {
    if [[ ! -x $folder/env/bin/llama-server ]]; then
        micromamba create --quiet -y -p "$folder/env" -c conda-forge 'llama.cpp=*=cpu*'
    fi
    [[ ! -f $folder/$1.gguf ]] || return 0
    python3 -m venv "$folder/venv"
    "$folder/venv/bin/pip" install --quiet gguf huggingface_hub
    for file in config.json tokenizer.json model.safetensors; do
        "$folder/venv/bin/hf" download "HuggingFaceTB/$1" "$file" --local-dir "$folder/$1"
    done
    "$folder/venv/bin/python" "$parts/to_gguf.py" "$folder/$1" "$folder/$1.part"
    mv "$folder/$1.part" "$folder/$1.gguf"
    rm -r "${folder:?}/$1"
}

# serve NAME TEMPLATE OPTION...: starts the server, until the script ends, and exports LLAMA_SERVER_URL.
serve() {
    port=$(python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])')
    "$folder/env/bin/llama-server" -m "$folder/$1.gguf" --jinja --chat-template-file "$parts/$2" \
        --host 127.0.0.1 --port "$port" -np 1 --temp 0 --offline "${@:3}" >"$folder/server.log" 2>&1 &
    pid=$!
    trap 'kill "$pid"' EXIT
    export LLAMA_SERVER_URL=http://127.0.0.1:$port
    curl --noproxy '*' --silent --fail --retry 120 --retry-delay 1 --retry-all-errors "$LLAMA_SERVER_URL/health" >/dev/null
}
