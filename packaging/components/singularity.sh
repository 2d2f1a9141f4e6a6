#!/bin/sh
# Tests the singularity backend against conda-forge's Apptainer, as an ordinary user. The image is a
# folder, since a SIF file needs /dev/fuse. Needs micromamba.
set -eu
# shellcheck source=packaging/components/common.sh
. "$(dirname "$0")/common.sh"

need_packages busybox-static
need_conda apptainer apptainer
tests=$(build_tests)
if ! as_ordinary_user test -x "$tests"; then
    echo "NOT RUN: it needs an ordinary user, who cannot read this checkout" >&2
    exit 0
fi
work=$(as_ordinary_user mktemp -d)
trap 'rm -rf "$work"' EXIT
make_rootfs "$work/rootfs"

export TEST_APPTAINER_BIN="$COMPONENTS/apptainer/bin" TEST_IMAGE="$work/image"
as_ordinary_user env PATH="$TEST_APPTAINER_BIN:$PATH" APPTAINER_CONFIGDIR="$work/config" \
    APPTAINER_CACHEDIR="$work/cache" apptainer --quiet build --sandbox "$TEST_IMAGE" "$work/rootfs"
as_ordinary_user "$tests" --ignored --test-threads=1 "${@:-backends::singularity::}"
