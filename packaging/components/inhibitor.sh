#!/bin/sh
# Tests the real systemd-inhibit. The test starts a bus of its own, with python-dbusmock as logind.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages dbus-daemon python3-dbusmock systemd
"$(build_tests)" --ignored "${@:-laptop::}"
