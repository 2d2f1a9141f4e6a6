#!/bin/bash
# Installs Hermes in a container that cannot see the checkout, and runs it there as an ordinary user.
# Usage, as root on Debian: packaging/components/packages.sh [deb [FOLDER] | git [PROFILE] | readme]
#   deb     packs the binaries in FOLDER, or the debug ones, and tries the .deb, its units and the tarball
#   git     tries `cargo install --locked --git` of the last commit. That is a release build, which
#           takes its dependencies from CARGO_TARGET_DIR if they are built there.
#   readme  runs and times the README's install of the last commit, with only Rust and a C compiler
# With KEEP=FOLDER, `git` and `readme` copy the programs there.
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
    binaries=${2:-$(build_tests)}
    DPKG_DEB_COMPRESSOR_LEVEL=0 packaging/build.sh --binaries "${binaries%/deps/*}" --out "$made"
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
        cargo clean --quiet --profile "${2:-release}" --workspace
    cargo install --locked --profile "${2:-release}" --git "file://$PWD" --rev "$(git rev-parse HEAD)" --root "$made"
    boot --bind-ro="$made:/mnt"
    as_tester /mnt/bin/hermes demo
    [[ -z ${KEEP:-} ]] || cp "$made"/bin/* "$KEEP"
    ;;
readme)
    add_packages gcc libc6-dev
    mkdir "$made/hermes" "$made/.cargo"
    git archive HEAD | tar -x -C "$made/hermes"
    # The container has no network, so it gets the crates in a folder.
    (cd "$made" && cargo vendor --locked --respect-source-config --manifest-path hermes/Cargo.toml \
        >vendor.toml 2>/dev/null && mv vendor.toml .cargo/config.toml)
    cp -a "$(rustc --print sysroot)" "$made/rust"
    chown -R 1000 "$made"
    boot --bind="$made:/mnt"
    # shellcheck disable=SC2016 # the tester's shell expands it
    as_tester bash -ec 'export PATH=/mnt/rust/bin:/mnt/bin:$PATH CARGO_INSTALL_ROOT=/mnt; cd /mnt/hermes
        time cargo install --locked --path . && hermes demo'
    [[ -z ${KEEP:-} ]] || cp "$made"/bin/* "$KEEP"
    ;;
*)
    echo "usage: $0 [deb [FOLDER] | git [PROFILE] | readme]" >&2
    exit 2
    ;;
esac
