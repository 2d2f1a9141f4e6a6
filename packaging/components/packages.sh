#!/bin/bash
# Installs Hermes in a container that cannot see the checkout, and runs it there as an ordinary user.
# Usage, as root on Debian: packaging/components/packages.sh [deb|git]
#   deb  packs the debug binaries, and tries the .deb, its units and the tarball
#   git  tries `cargo install --locked --git` of the last commit. That is a release build, which
#        takes its dependencies from CARGO_TARGET_DIR if they are built there.
set -euo pipefail
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=packaging/components/container.sh
. packaging/components/container.sh

made=$(mktemp -d)
chmod 755 "$made"
trap 'shut_down; rm -rf "$made"' EXIT
make_root

case ${1:-deb} in
deb)
    need_packages binutils dpkg-dev
    tests=$(build_tests)
    DPKG_DEB_COMPRESSOR_LEVEL=0 packaging/build.sh --binaries "${tests%/deps/*}" --out "$made"
    boot --bind-ro="$made:/mnt"
    inside sh -c 'dpkg --install /mnt/*.deb'
    as_tester hermes demo
    inside tee /tmp/check >/dev/null <<'END'
test -s /etc/apparmor.d/hermesd
test -s /usr/share/man/man1/hermes-daemon-install.1.gz
bash -ec '. /usr/share/bash-completion/completions/hermes; complete -p hermes'

hermes profile create work --no-alias
systemctl --user daemon-reload
systemctl --user enable --now hermesd.service hermesd@work.service
for pair in default:hermesd work:hermesd@work; do
    hermes -p "${pair%:*}" daemon restart
    pid=$(systemctl --user show --value --property=MainPID "${pair#*:}")
    hermes -p "${pair%:*}" daemon status --json | grep "\"pid\":$pid,"
    hermes -p "${pair%:*}" daemon uninstall
    hermes -p "${pair%:*}" daemon stop
done
END
    as_tester sh -ex /tmp/check
    inside dpkg --purge hermes
    as_tester sh -ec 'mkdir -p .local/opt/hermes; tar -C .local/opt/hermes --strip-components=1 -xf /mnt/*.tar.gz'
    as_tester /home/tester/.local/opt/hermes/bin/hermes demo | tail -n 3
    ;;
git)
    # Cargo would take an earlier build of our own crates for this commit's.
    [[ -z ${CARGO_TARGET_DIR:-} ]] ||
        cargo clean --quiet --release --workspace
    cargo install --locked --git "file://$PWD" --rev "$(git rev-parse HEAD)" --root "$made"
    boot --bind-ro="$made:/mnt"
    as_tester /mnt/bin/hermes demo
    ;;
*)
    echo "usage: $0 [deb|git]" >&2
    exit 2
    ;;
esac
