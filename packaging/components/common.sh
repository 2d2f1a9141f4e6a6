# shellcheck shell=sh
# Shared by the scripts that test a backend. Each passes its own arguments on to the tests.

cd "$(dirname "$0")/../.." || exit
PATH=$PATH:/usr/sbin:/sbin

# Downloads are kept here, where an ordinary user must be able to read them.
COMPONENTS=${HERMES_COMPONENTS:-/var/tmp/hermes-components}

# Installs Debian packages that are missing.
need_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    apt-get update
    apt-get install -y --no-install-recommends "$@"
}

# need_conda NAME PACKAGE...: an environment at $COMPONENTS/NAME.
need_conda() {
    prefix=$COMPONENTS/$1
    shift
    [ -d "$prefix/bin" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
}

# Prints the path of the test program, so that it can run without cargo.
build_tests() {
    cargo test --locked --test integration --no-run --message-format=json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*integration-[^"]*\)".*/\1/p' | grep .
}

as_ordinary_user() {
    if [ "$(id -u)" = 0 ]; then runuser -u "${TEST_USER:-nobody}" -- "$@"; else "$@"; fi
}

# test_as_root_and_ordinary_user TESTS ARGUMENT...: as whoever runs it, and if that is root, again.
test_as_root_and_ordinary_user() {
    "$@" || return
    [ "$(id -u)" = 0 ] || return 0
    if as_ordinary_user test -x "$1"; then
        as_ordinary_user "$@"
    else
        echo "NOT RUN as an ordinary user, who cannot read this checkout" >&2
    fi
}

# A root file system of BusyBox alone, which has no bash.
make_rootfs() {
    mkdir -p "$1/bin" "$1/dev" "$1/etc" "$1/proc" "$1/root" "$1/sys" "$1/tmp" "$1/var/tmp"
    chmod 1777 "$1/tmp" "$1/var/tmp"
    cp /bin/busybox "$1/bin/"
    for applet in $(/bin/busybox --list); do
        [ "$applet" = busybox ] || ln -s busybox "$1/bin/$applet"
    done
    echo 'root:x:0:0::/root:/bin/sh' >"$1/etc/passwd"
    echo 'root:x:0:' >"$1/etc/group"
}

# make_image FOLDER: writes FOLDER/image.tar, which holds $TEST_IMAGE. It sleeps by default, so it
# also serves as a pod's pause container.
make_image() {
    export TEST_IMAGE=localhost/hermes-test:1
    make_rootfs "$1/rootfs"
    tar -C "$1/rootfs" -cf "$1/layer.tar" .
    digest=$(sha256sum "$1/layer.tar" | cut -d' ' -f1)
    cat >"$1/config.json" <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Entrypoint": ["/bin/sleep", "2147483647"], "Env": ["PATH=/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$TEST_IMAGE\"], \"Layers\": [\"layer.tar\"]}]" >"$1/manifest.json"
    tar -C "$1" -cf "$1/image.tar" manifest.json config.json layer.tar
}

wait_for() {
    for _ in $(seq 120); do
        "$@" >/dev/null 2>&1 && return
        sleep 1
    done
    echo "gave up waiting for: $*" >&2
    return 1
}
