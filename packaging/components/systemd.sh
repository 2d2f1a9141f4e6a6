#!/bin/bash
# Runs the tests that need a real systemd user manager, as an ordinary user in a container.
# Usage, as root on Debian: packaging/components/systemd.sh [FILTER]
set -euo pipefail
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=packaging/components/container.sh
. packaging/components/container.sh

make_root
tests=$(build_tests)
trap shut_down EXIT
boot --bind-ro="${tests%/deps/*}"
# The container has a closed /root of its own, and the checkout may be below that.
inside chmod o+x /root

# A test kills the manager, which then comes back as after a reboot.
inside sh -e <<'END'
mkdir -p /etc/systemd/system/user@.service.d /etc/systemd/logind.conf.d
printf '[Service]\nRestart=always\n' >/etc/systemd/system/user@.service.d/again.conf
printf '[Login]\nKillUserProcesses=yes\n' >/etc/systemd/logind.conf.d/kill.conf
systemctl daemon-reload
END
as_tester env HERMES_TEST_MANAGER=disposable "$tests" --ignored --test-threads=1 --skip limits:: "real_systemd::${1-}"
