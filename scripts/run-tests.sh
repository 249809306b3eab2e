#!/bin/sh
# Usage: run-tests.sh PYTHON [PYTEST ARGUMENT...]
# Runs pytest, after fetching the other servers that the product supports: Redis 6.2 and Valkey.
set -eu
. "$(dirname "$0")/installers.sh"
python=$1
shift

# Usage: provide FOLDER PROGRAM PACKAGE. Only conda-forge has them side by side, on every system.
provide() {
    [ -x "$1/bin/$2" ] || { can_use conda && install_with_conda "$1" "$3"; }
}

if provide .tools/redis-6.2 redis-server 'redis-server=6.2' &&
    { has valkey-server || provide .tools/valkey valkey-server valkey-server; }; then
    exec "$python" -m pytest "$@"
fi

problem="Redis 6.2 and Valkey could not be installed from conda-forge"
mend="Put micromamba, mamba or conda on PATH, and run this again."
[ -z "${CI:-}" ] || fail "$problem, and CI leaves no test out." "$mend"

status=0
"$python" -m pytest -m 'not other_servers' "$@" || status=$?
printf '%s\n' "$problem, so the tests against them were left out." "$mend" >&2
exit $status
