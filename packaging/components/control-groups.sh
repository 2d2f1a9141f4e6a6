#!/bin/bash
# Tests the limits on commands in an emulated machine, since a container has only those controllers
# of cgroup v2 that its host leaves it. Usage, as root on Debian for x86-64: packaging/components/control-groups.sh
set -euo pipefail
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=packaging/components/container.sh
. packaging/components/container.sh

make_root
need_packages binutils cpio qemu-system-x86
kernel=$COMPONENTS/kernel
if [[ ! -d $kernel/boot ]]; then
    package=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p')
    mkdir -p "$kernel"
    (cd "$kernel" && apt-get download "$package" && dpkg-deb --fsys-tarfile ./*.deb | tar -x ./boot && rm ./*.deb)
fi
tests=$(build_tests)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
units=$work/extra/etc/systemd/system
mkdir -p "$work/extra/opt" "$units/multi-user.target.wants"
strip -o "$work/extra/opt/tests" "$tests"
for program in hermes hermesd; do strip -o "$work/extra/opt/$program" "${tests%/deps/*}/$program"; done
cat >"$units/tests.service" <<'END'
[Unit]
After=systemd-logind.service systemd-user-sessions.service user@1000.service
Wants=user@1000.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
User=tester
PAMName=runuser-l
Environment=HERMES_TEST_MANAGER=disposable HERMES_TEST_BINARIES=/opt
ExecStart=/opt/tests --ignored real_systemd::limits::
StandardOutput=file:/dev/ttyS1
END
ln -s ../tests.service "$units/multi-user.target.wants/"

# The whole system is the initial RAM disk, so the kernel needs no driver.
for folder in "$root" "$work/extra"; do
    (cd "$folder" && find . -path ./var/cache/apt -prune -o -print0 | cpio --null --create --format=newc --quiet)
done >"$work/initrd"
timeout 500 qemu-system-x86_64 -accel tcg -m 2048 -nic none -display none -no-reboot \
    -serial "file:$work/console" -serial "file:$work/result" -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initrd" \
    -append 'console=ttyS0 quiet panic=-1 rdinit=/lib/systemd/systemd systemd.unit=multi-user.target' || true
cat "$work/result"
grep -q '^test result: ok. [1-9]' "$work/result" || { tail -n 40 "$work/console"; exit 1; }
