#!/bin/sh
# Tests the docker backend against Podman, with a store of its own and no network. Run it as root.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages podman catatonit runc busybox-static
tests=$(build_tests)
work=$(mktemp -d)
make_image "$work"

# Podman asks for higher limits by default than a machine that is itself a container may have.
cat >"$work/containers.conf" <<END
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "$work/tmp"
END
# This is what the package podman-docker installs, but for the store.
mkdir "$work/bin"
cat >"$work/bin/docker" <<END
#!/bin/sh
CONTAINERS_CONF=$work/containers.conf exec $(command -v podman) --root $work/data --runroot $work/run "\$@"
END
chmod +x "$work/bin/docker"
trap '"$work/bin/docker" rm --all --force; umount "$work/data/overlay" 2>/dev/null || :; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
"$work/bin/docker" load --quiet --input "$work/image.tar"

TEST_DOCKER_PROGRAM=$work/bin/docker TEST_DOCKER_HOST='' \
    "$tests" --ignored --test-threads=1 --skip step_cost "${@:-backends::docker::}"
