#!/bin/sh
# Loads the AppArmor profile. Before AppArmor 4 it is not needed, and would not parse.
set -e
[ "$1" = configure ] || exit 0
profile=/etc/apparmor.d/hermesd disabled=/etc/apparmor.d/disable/hermesd
# This target tells our link from one by which an administrator has disabled the profile.
if [ ! -e /etc/apparmor.d/abi/4.0 ]; then
    mkdir -p "${disabled%/*}"
    [ -L "$disabled" ] || ln -s ../hermesd "$disabled"
    exit 0
fi
[ "$(readlink "$disabled")" != ../hermesd ] || rm "$disabled"
if [ -f "$profile" ] && aa-enabled --quiet 2>/dev/null; then
    apparmor_parser --replace --skip-read-cache "$profile" ||
        echo "hermes: cannot load $profile; see hermes doctor" >&2
fi
