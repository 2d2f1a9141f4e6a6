# shellcheck shell=bash
# A small Debian that boots with systemd under systemd-nspawn, with no network and a lingering user,
# `tester`. What it writes goes when it ends. Needs root. Source it after common.sh.

make_root() {
    local release mirror
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    root=$COMPONENTS/systemd-$release
    need_packages debootstrap procps systemd-container
    [[ -e $root/var/lib/systemd/linger/tester ]] && return
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $release" | sed -n 1p)
    rm -rf "$root"
    mkdir -p "$root"
    debootstrap --variant=minbase \
        --include=ca-certificates,dbus,dbus-user-session,libpam-systemd,systemd \
        "$release" "$root" "$mirror" >/dev/null
    chroot "$root" useradd --create-home --uid 1000 tester
    mkdir -p "$root/var/lib/systemd/linger"
    touch "$root/var/lib/systemd/linger/tester"
}

# Goes on with a copy of the root that also has these packages.
add_packages() {
    local bare=$root
    root=$root-$(IFS=-; echo "$*")
    [[ -d $root ]] && return
    rm -rf "$root.new"
    cp -a "$bare" "$root.new"
    chroot "$root.new" sh -ec 'apt-get update; apt-get install -y --no-install-recommends "$@"' sh "$@" >/dev/null
    mv "$root.new" "$root"
}

# boot [OPTION OF systemd-nspawn]...
boot() {
    # A group of its own in each hierarchy that systemd manages, since no systemd may run out here.
    groups=()
    for hierarchy in /sys/fs/cgroup{,/systemd,/unified}; do
        if [[ -e $hierarchy/cgroup.procs ]]; then groups+=("$hierarchy/hermes-test-$$"); fi
    done
    mkdir "${groups[@]}"
    (
        for group in "${groups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
        exec unshare --mount sh -ec 'mount -t tmpfs tmpfs /run; exec systemd-nspawn "$@"' sh \
            --quiet --directory="$root" --volatile=overlay --boot --register=no --keep-unit \
            --private-network --link-journal=no --resolv-conf=off --console=passive "$@"
    ) &>"$root.log" &
    nspawn=$!
    wait_for inside systemctl is-active user@1000.service || { cat "$root.log"; false; }
}

shut_down() {
    [[ ${nspawn-} ]] || return 0
    kill "$nspawn" || true
    wait "$nspawn" || true
    find "${groups[@]}" -depth -type d -exec rmdir {} +
}

inside() {
    local init
    init=$(pgrep --parent "$nspawn" --exact systemd) || return
    nsenter --target "$init" --all --root --wd env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

# Runs a command in a login session of `tester`.
as_tester() {
    inside systemd-run --quiet --wait --pipe --collect --uid=tester --property=PAMName=runuser-l \
        --working-directory=/home/tester -- "$@" </dev/null 2>&1 | cat
}
