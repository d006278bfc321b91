# shellcheck shell=bash disable=SC2034 # the variables are for the scripts that source this
# Paths and small helpers that every script shares.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
HEXLOOM_CACHE=$(realpath -m "${HEXLOOM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hexloom}")
export HEXLOOM_CACHE
stock=$root/build/stock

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

# Runs a program from the project's Python environment.
in_venv() {
  "$root/scripts/setup-python"
  PYTHONPATH=$root "$HEXLOOM_CACHE/venv/bin/$1" "${@:2}"
}

# Runs a talkative command, and shows what it said only if it fails.
logged() {
  local output
  output=$("$@" 2>&1) && return
  grep -v "^ggml_backend_load_best: " <<<"$output" | tail -n 30 >&2
  return 1
}
