# shellcheck shell=bash
# Sourced by the other scripts. Nothing here writes to stdout, which is the caller's.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/zipper

say() { printf '%s\n' "$*" >&2; }

have() { command -v "$1" >/dev/null; }

# exclusively NAME COMMAND...: runs the command while no other process runs one under that name.
exclusively() {
    mkdir -p "$cache" && (flock 9 && "${@:2}") 9>"$cache/$1.lock"
}

# Installs Debian packages if this user may, and otherwise names them and fails.
install_packages() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    ((EUID == 0)) || apt=(sudo -n "${apt[@]}")
    if have apt-get && "${apt[@]}" --version >/dev/null 2>&1; then
        say "Installing $*"
        # One broken source fails the update, though the others may have all that is needed.
        exclusively apt "${apt[@]}" update >&2 || true
        exclusively apt "${apt[@]}" install -y --no-install-recommends "$@" >&2 && return
    fi
    say "error: these system packages are missing: $*"
    say "hint: run 'sudo apt-get install $*', or install your system's equivalents"
    return 1
}
