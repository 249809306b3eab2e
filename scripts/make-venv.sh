#!/bin/sh
# Usage: make-venv.sh FOLDER
# Makes a virtualenv from $PYTHON, else from python3 if that is new enough, else from the newest.
set -eu
scripts=$(dirname "$0")
. "$scripts/installers.sh"

is_new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

python=${PYTHON:-python3}
if ! is_new_enough "$python"; then
    [ -z "${PYTHON:-}" ] ||
        fail "PYTHON=$PYTHON is not a Python 3.11 or later, so no virtualenv was made." \
            "Name a newer one, or leave PYTHON unset to have one looked for."
    python=$(sh "$scripts/find-python.sh")
fi
version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')

# Debian and Ubuntu ship this part of the standard library as a package of its own.
if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    { can_use apt && install_with_apt "python$version-venv"; } ||
        fail "$python has no ensurepip module, so it cannot make a virtualenv." \
            "Install it (on Debian and Ubuntu: python$version-venv), then run this again."
fi

echo "Making a virtualenv in $1 with Python $version"
"$python" -m venv "$1"
