#!/bin/sh
# Tests the sandbox backend against bubblewrap. Run as root, it does so as an ordinary user too.
# Needs Linux 6.12 for the test of abstract sockets.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages bubblewrap git perl
tests=$(build_tests)
[ $# != 0 ] || set -- backends::sandbox:: hooks:: read_only:: changes::sandbox:: night::
"$tests" --ignored "$@"
[ "$(id -u)" = 0 ] || exit 0
if as_ordinary_user test -x "$tests"; then
    as_ordinary_user "$tests" --ignored "$@"
else
    echo "NOT RUN as an ordinary user, who cannot read this checkout" >&2
fi
