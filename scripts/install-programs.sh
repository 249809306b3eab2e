#!/bin/sh
# Usage: install-programs.sh PROGRAM...
# Installs those that are not on PATH, with the first of apt-get, Homebrew and conda-forge that works.
set -eu
. "$(dirname "$0")/installers.sh"

# Usage: package_of INSTALLER PROGRAM. Prints nothing if that source does not have it.
package_of() {
    case $1:$2 in
    apt:mosquitto_[ps]ub) echo mosquitto-clients ;;
    apt:bwrap) echo bubblewrap ;;
    apt:ip) echo iproute2 ;;
    apt:systemd-analyze) echo systemd ;;
    *:systemd-analyze) ;;
    *:mosquitto_[ps]ub) echo mosquitto ;;
    apt:node | conda:node | conda:npm) echo nodejs ;;
    brew:npm) echo node ;;
    brew:faketime | conda:faketime) echo libfaketime ;;
    conda:chromium) ;;
    brew:redis-server) echo redis ;;
    brew:initdb) echo postgresql@17 ;;
    *:initdb) echo postgresql ;;
    *) echo "$2" ;;
    esac
}

# Debian and Homebrew keep PostgreSQL's server off PATH. tests/workflow/postgres.py looks here too.
has_postgres() {
    for found in /usr/lib/postgresql/*/bin/initdb /opt/homebrew/opt/postgresql*/bin/initdb \
        /usr/local/opt/postgresql*/bin/initdb /home/linuxbrew/.linuxbrew/opt/postgresql*/bin/initdb; do
        [ ! -x "$found" ] || return 0
    done
    return 1
}

missing_of() {
    for program in "$@"; do
        has "$program" || { [ "$program" = redis-server ] && has valkey-server; } ||
            { [ "$program" = initdb ] && has_postgres; } ||
            printf '%s ' "$program"
    done
}

# Only these go on PATH, and not the rest of their conda environment.
link_from_conda() {
    mkdir -p .tools/bin
    for program in "$@"; do
        for folder in bin sbin; do
            if [ -x ".tools/programs/$folder/$program" ]; then
                ln -sf "../programs/$folder/$program" ".tools/bin/$program"
            fi
        done
    done
}

missing=$(missing_of "$@")
for installer in apt brew conda; do
    [ -n "$missing" ] || break
    can_use $installer || continue
    packages=$(for program in $missing; do package_of $installer "$program"; done | sort -u)
    [ -n "$packages" ] || continue
    echo "Not on PATH: $missing"
    # shellcheck disable=SC2086 # Both are lists of words.
    case $installer in
    apt) install_with_apt $packages ;;
    brew) install_with_brew $packages ;;
    conda) install_with_conda .tools/programs $packages && link_from_conda $missing ;;
    esac || echo "That did not work." >&2
    missing=$(missing_of "$@")
done

[ -z "$missing" ] ||
    fail "These programs are needed, and could not be installed: $missing" \
        "Put them on PATH, or let this use apt-get (as root or with sudo), Homebrew," \
        "or one of micromamba, mamba and conda. Then run it again."
