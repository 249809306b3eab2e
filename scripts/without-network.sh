#!/bin/sh
# Usage: without-network.sh PYTHON [ARGUMENT...]
# Runs Python in a network namespace that has only loopback, where the system allows one.
set -eu

# SIOCSIFFLAGS with IFF_UP, so that iproute2 is not needed.
up='import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execvp(sys.argv[1], sys.argv[1:])'

for flags in "--net" "--net --map-current-user --keep-caps"; do
    # shellcheck disable=SC2086
    if unshare $flags "$1" -c "$up" true 2>/dev/null; then
        exec unshare $flags "$1" -c "$up" "$@"
    fi
done
echo "No network namespace can be made here, so only their settings keep the programs offline." >&2
exec "$@"
