#!/bin/sh
# Puts etcd and Temporal's dev server into .tools/bin, unless they are on PATH already.
set -eu
scripts=$(dirname "$0")
. "$scripts/installers.sh"
PATH=$PATH:$PWD/.tools/bin

# Installing the package would start a service on the usual ports, so it is only unpacked.
unpack_etcd() (
    echo "Unpacking Debian's etcd-server into .tools/etcd"
    mkdir -p .tools/etcd && cd .tools/etcd && apt-get download -qq etcd-server &&
        dpkg-deb --extract etcd-server_*.deb . && rm etcd-server_*.deb &&
        ln -sf ../etcd/usr/bin/etcd ../bin/etcd
)

# Usage: from_conda PROGRAM PACKAGE
from_conda() {
    can_use conda && install_with_conda .tools/peers "$2" &&
        ln -sf "../peers/bin/$1" ".tools/bin/$1"
}

mkdir -p .tools/bin
has etcd || { [ "${INSTALLER:-apt}" = apt ] && has apt-get && unpack_etcd; } ||
    from_conda etcd etcd ||
    fail "etcd could not be installed, so there is nothing to compare with." \
        "Put it on PATH, run apt-get update, or pass ARGS=--no-peers."
has temporal || from_conda temporal temporalio-cli ||
    fail "Temporal's command line could not be installed, so there is nothing to compare with." \
        "Put temporal on PATH, install micromamba, mamba or conda, or pass ARGS=--no-peers."
