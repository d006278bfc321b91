# shellcheck shell=bash
# Paths and small helpers that every script shares.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
HEXLOOM_CACHE=$(realpath -m "${HEXLOOM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hexloom}")
export HEXLOOM_CACHE

say() { printf 'hexloom: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# A stamp file holds a digest of the inputs of a finished step.
digest() { printf '%s\n' "$@" | sha256sum | cut -d ' ' -f 1; }
is_current() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# Runs a command while no other script works on the named part of the cache.
locked() {
  mkdir -p "$HEXLOOM_CACHE/locks"
  (
    flock 9
    "${@:2}"
  ) 9>"$HEXLOOM_CACHE/locks/$1"
}

# Runs a program from the Python environment of scripts/requirements/NAME.txt.
in_venv() {
  local venv
  venv=$("$root/scripts/setup-python" "$1")
  PYTHONPATH=$root "$venv/bin/$2" "${@:3}"
}
