#!/bin/sh
# Removes the link that disables the AppArmor profile, once the profile itself is gone.
set -e
[ "$1" != purge ] || rm -f /etc/apparmor.d/disable/hermesd
