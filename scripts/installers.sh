# shellcheck shell=sh
# The three sources of programs. Each says what it will do before it does it.
# INSTALLER=apt, brew or conda allows only that one, and INSTALLER=none allows none.

has() {
    command -v "$1" >/dev/null 2>&1
}

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

case ${INSTALLER:-} in
'' | apt | brew | conda | none) ;;
*) fail "INSTALLER=$INSTALLER is not known, so nothing was installed." \
    "Use apt, brew, conda or none." ;;
esac

conda_tool() {
    for tool in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
        if has "$tool"; then echo "$tool" && return; fi
    done
    return 1
}

can_use() {
    [ "${INSTALLER:-$1}" = "$1" ] || return 1
    case $1 in
    apt) has apt-get && { [ "$(id -u)" = 0 ] || has sudo; } ;;
    brew) has brew ;;
    conda) conda_tool >/dev/null ;;
    esac
}

install_with_apt() {
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    echo "Installing with ${sudo:+sudo }apt-get: $*"
    case " $* " in *" redis-server "* | *" mosquitto "* | *" postgresql "*)
        echo "These packages may also start system services, which nothing here uses." ;;
    esac
    # One broken source fails the update, though the others may have all that is needed.
    $sudo apt-get update -qq || true
    $sudo env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" >/dev/null
}

install_with_brew() {
    echo "Installing with Homebrew: $*"
    brew install "$@"
}

# Usage: install_with_conda FOLDER PACKAGE...
install_with_conda() {
    folder=$1
    shift
    tool=$(conda_tool)
    echo "Installing from conda-forge into $folder, with $tool: $*"
    if [ -d "$folder/conda-meta" ]; then verb=install; else verb=create; fi
    "$tool" "$verb" --yes --quiet --prefix "$PWD/$folder" \
        --override-channels --channel conda-forge "$@" >/dev/null
}
