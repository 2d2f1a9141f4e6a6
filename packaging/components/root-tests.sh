#!/bin/bash
# Runs the tests that need root: a connection from another user, a limit on processes, and a disk that fills up.
# The disk is a small tmpfs in a mount namespace of its own, so it goes when the tests end.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ $EUID -ne 0 ]]; then
    echo "$0: run this as root" >&2
    exit 1
fi
command -v socat >/dev/null || apt-get install -y socat

HERMES_TEST_SMALL_DISK=$(mktemp -d)
export HERMES_TEST_SMALL_DISK
trap 'rmdir "$HERMES_TEST_SMALL_DISK"' EXIT

unshare --mount bash -e <<'TESTS'
mount -t tmpfs -o size=32m tmpfs "$HERMES_TEST_SMALL_DISK"
cargo test --locked --test integration -- --ignored --test-threads=1 another_user_is_refused \
    a_disk_that_is_really_full on_a_full_disk_list at_a_limit_on_processes
TESTS
