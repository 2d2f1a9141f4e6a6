#!/bin/sh
# Tests the docker backend against an engine of its own, which has no network. Run it as root.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages docker.io busybox-static
tests=$(build_tests)
work=$(mktemp -d)
make_image "$work"

export TEST_DOCKER_HOST="unix://$work/docker.sock"
echo '{}' >"$work/daemon.json"
unshare --net --mount dockerd --config-file "$work/daemon.json" --host "$TEST_DOCKER_HOST" \
    --data-root "$work/data" --exec-root "$work/exec" --pidfile "$work/pid" \
    --bridge none --iptables=false --ip-forward=false --ip-masq=false \
    --cgroup-parent hermes-test >"$work/log" 2>&1 &
engine=$!
trap 'kill $engine; wait $engine; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
wait_for docker --host "$TEST_DOCKER_HOST" version
docker --host "$TEST_DOCKER_HOST" load --quiet --input "$work/image.tar"

"$tests" --ignored --test-threads=1 "${@:-backends::docker::}"
