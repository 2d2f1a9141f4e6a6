#!/bin/sh
# Tests the sandbox backend against bubblewrap. Run as root, it does so as an ordinary user too.
# Needs Linux 6.12 for the test of abstract sockets.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages bubblewrap gcc git lsof perl procps python3-venv
type npm >/dev/null || need_packages npm
# An ordinary user may not be able to read root's toolchain where it is.
rust=$(rustc --print sysroot)
if ! as_ordinary_user test -x "$rust/bin/cargo"; then
    copy=$COMPONENTS/rust-$(rustc --version | cut -d' ' -f2)
    mkdir -p "$copy"
    [ -d "$copy/lib" ] || cp -al "$rust/bin" "$rust/lib" "$copy" || cp -an "$rust/bin" "$rust/lib" "$copy"
    rust=$copy
fi
export HERMES_TEST_RUST="$rust/bin"
tests=$(build_tests)
[ $# != 0 ] || set -- backends::sandbox:: hooks:: read_only:: changes::sandbox:: night::
test_as_root_and_ordinary_user "$tests" --ignored "$@"
