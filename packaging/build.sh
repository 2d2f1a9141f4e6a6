#!/bin/bash
# Builds the .deb and the tarball for this machine's architecture. Needs binutils and dpkg-dev.
# Usage: packaging/build.sh [--binaries FOLDER] [--out FOLDER]
#   --binaries  pack the hermes and hermesd in this folder, and build nothing
#   --out       where the two files go; target/packages if absent
set -euo pipefail
umask 022

fail() {
    echo "$0: $*" >&2
    exit 2
}

binaries='' out=''
while (($#)); do
    case $1 in
    --binaries) binaries=$(realpath -m "${2:?--binaries needs a folder}") ;;
    --out) out=$(realpath -m "${2:?--out needs a folder}") ;;
    *) fail "usage: $0 [--binaries FOLDER] [--out FOLDER]" ;;
    esac
    shift 2
done
cd "$(dirname "$0")/.."
type dpkg-deb dpkg-shlibdeps strip >/dev/null || fail "install binutils and dpkg-dev first"

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
out=${out:-$target/packages}
if [[ -z $binaries ]]; then
    cargo build --locked --profile dist --target-dir "$target"
    binaries=$target/dist
fi
[[ -x $binaries/hermes && -x $binaries/hermesd ]] || fail "$binaries lacks hermes or hermesd"
version=$("$binaries/hermes" --version | cut -d' ' -f2)
[[ $("$binaries/hermesd" --version) == "hermesd $version" ]] || fail "the two versions differ"

SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
usr=$work/deb/usr
mkdir -p "$out" "$work/debian" "$work/deb/DEBIAN" "$usr"/{bin,lib/systemd/user} \
    "$usr"/share/{bash-completion/completions,doc/hermes,fish/vendor_completions.d,man/man1,zsh/site-functions}

install --strip "$binaries"/{hermes,hermesd} "$usr/bin"
"$usr/bin/hermes" completion bash >"$usr/share/bash-completion/completions/hermes"
"$usr/bin/hermes" completion fish >"$usr/share/fish/vendor_completions.d/hermes.fish"
"$usr/bin/hermes" completion zsh >"$usr/share/zsh/site-functions/_hermes"
"$usr/bin/hermes" completion --man-pages "$usr/share/man/man1"
cp packaging/hermesd.1 "$usr/share/man/man1"
gzip -9n "$usr"/share/man/man1/*
cp -r --parents README.md CONTRIBUTING.md LICENSE docs packaging/examples "$usr/share/doc/hermes"
for kind in service socket; do
    cp "packaging/systemd/hermesd@.$kind" "$usr/lib/systemd/user"
    # The default profile's home is not below profiles/, so the template cannot serve it.
    sed -e 's|@%i||; s|/profiles/%i||; s|%i|default|' \
        "packaging/systemd/hermesd@.$kind" >"$usr/lib/systemd/user/hermesd.$kind"
done
chmod -R u=rwX,go=rX "$work/deb"

name=hermes-$version-$(uname -m)-linux
tar -C "$work/deb" --transform "s|^usr|$name|" --sort=name --owner=0 --group=0 --numeric-owner \
    --mtime="@$SOURCE_DATE_EPOCH" -czf "$out/$name.tar.gz" usr

# Where Debian looks for these.
mv "$usr"/share/zsh/{site-functions,vendor-completions}
cp LICENSE "$usr/share/doc/hermes/copyright"
install -D -m 644 -t "$work/deb/etc/apparmor.d" packaging/apparmor/hermesd
echo /etc/apparmor.d/hermesd >"$work/deb/DEBIAN/conffiles"
for script in postinst postrm; do install "packaging/apparmor/$script.sh" "$work/deb/DEBIAN/$script"; done
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O deb/usr/bin/*)
architecture=$(dpkg --print-architecture)
cat >"$work/deb/DEBIAN/control" <<END
Package: hermes
Version: ${version/-/\~}
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>
Installed-Size: $(du -sk --apparent-size "$usr" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, ca-certificates
Recommends: git
Suggests: bubblewrap, python3
Section: devel
Priority: optional
Description: daemon that runs trees of AI agents, and its client
 hermesd owns conversations with AI agents and their subagents, so that work
 outlives a closed terminal or a crash. hermes lists, steers and stops them.
END
(cd "$work/deb" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
deb=$out/hermes_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$work/deb" "$deb" >/dev/null
printf '%s\n' "$deb" "$out/$name.tar.gz"
