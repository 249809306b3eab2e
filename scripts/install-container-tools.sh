#!/bin/sh
# Usage: install-container-tools.sh PYTHON
# Fetches what tests/containers needs into .tools/, so that those tests can run with no network.
set -eu
. "$(dirname "$0")/installers.sh"

{ [ "$(id -u)" = 0 ] && can_use apt && can_use conda; } ||
    fail "The containers' tests need root on Debian, and one of micromamba, mamba and conda."
sh "$(dirname "$0")/install-programs.sh" buildah bwrap ip mmdebstrap mosquitto openssl redis-server

[ -x .tools/kubernetes/bin/prometheus ] || install_with_conda .tools/kubernetes \
    docker-compose etcd kubernetes-helm kubernetes-server prometheus

# It stands in for the official Python and Redis images, which would need a registry.
mkdir -p .tools/image
if [ ! -f .tools/image/base.tar ]; then
    echo "Building a Debian base image in .tools/image"
    mmdebstrap --quiet --variant=essential \
        --include=ca-certificates,python3,python3-venv,redis-server bookworm .tools/image/new.tar
    mv .tools/image/new.tar .tools/image/base.tar
fi

# The base has Python 3.11.2, on which redis needs async-timeout. This Python must be a 3.11 too.
echo "Fetching the image's wheels into .tools/image"
"$1" -m pip wheel --quiet --quiet --disable-pip-version-check --constraint constraints.txt \
    --wheel-dir .tools/image/wheels '.[hiredis,notify]' async-timeout hatchling
rm .tools/image/wheels/session_watchdog-*.whl
