#!/bin/sh
# Prints the path of the newest released Python, 3.11 or later, on PATH or in pyenv.
set -eu

candidates() {
    echo "$PATH" | tr : '\n' | while IFS= read -r folder; do
        printf '%s\n' "$folder"/python3 "$folder"/python3.[1-9][0-9]
    done
    printf '%s\n' "${PYENV_ROOT:-${HOME:-}/.pyenv}"/versions/3.[1-9][0-9]*/bin/python3
}

describe='
import sys
if sys.version_info >= (3, 11) and sys.version_info.releaselevel == "final":
    print("%03d%03d %s" % (sys.version_info.minor, sys.version_info.micro, sys.executable))
'

# A pyenv shim of a version that is not selected fails, and so drops out.
candidates | while IFS= read -r python; do
    if [ -x "$python" ]; then "$python" -c "$describe" 2>/dev/null </dev/null || true; fi
done | sort | tail -n 1 | cut -d ' ' -f 2- | grep . || {
    echo "No Python 3.11 or later was found, so nothing can be installed." >&2
    echo "Install one, or name it: make PYTHON=/path/to/python3.12 ..." >&2
    exit 1
}
