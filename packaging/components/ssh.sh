#!/bin/sh
# Tests the ssh backend. Each test starts its own sshd on loopback, with keys of its own.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages openssh-client openssh-server
tests=$(build_tests)
[ "$(id -u)" != 0 ] || mkdir -p /run/sshd
TEST_SSHD=$(command -v sshd) "$tests" --ignored "${@:-backends::ssh::}"
