#!/bin/sh
# Puts promtool in .tools/bin, unless it is on PATH. conda-forge's Prometheus comes without it.
set -eu
. "$(dirname "$0")/installers.sh"

# Unpacked and not installed, since the older packages would also start a Prometheus server.
unpack_from_apt() (
    echo "Unpacking promtool from apt's package into .tools/bin"
    mkdir -p .tools/bin .tools/promtool && cd .tools/promtool &&
        { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null &&
        dpkg-deb --extract ./*.deb . && mv usr/bin/promtool ../bin/
)

if has promtool; then
    exit
elif [ "${INSTALLER:-apt}" = apt ] && has apt-get; then
    unpack_from_apt || true
    rm -rf .tools/promtool
elif can_use brew; then
    install_with_brew prometheus || true
fi
has promtool || [ -x .tools/bin/promtool ] ||
    echo "promtool could not be installed, so the tests that run it will be skipped." >&2
