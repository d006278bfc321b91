# shellcheck shell=bash disable=SC2034,SC2154 # the variables come from common.sh, and are for the scripts
# What the scripts that build packages share.

version=$(sed -n 's/^project(Hexloom VERSION \([0-9.]*\).*/\1/p' "$root/CMakeLists.txt")

# Prints the folder of the NDK that the environment names, or else of the SDK's newest. Fails if
# there is none.
find_ndk() {
  local ndk=${ANDROID_NDK:-${ANDROID_NDK_HOME:-}}
  [[ $ndk ]] || ndk=$(printf '%s\n' "${ANDROID_HOME:-$HOME/Android/Sdk}"/ndk/* | sort -V | tail -n 1)
  [[ -f $ndk/build/cmake/android.toolchain.cmake ]] && echo "$ndk"
}

# Prints the libraries that ELF files name, each once.
needed_libraries() { readelf --dynamic "$@" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | sort -u; }

# Prints the symbols that an ELF file exports.
exported_symbols() { llvm-nm-19 --dynamic --defined-only --just-symbol-name "$1"; }

# Ends the script unless the modules in a build folder export their entry point and nothing else.
check_exports() {
  local module
  for module in "$1"/lib{ggml-hexloom,hexloom-planner}.so; do
    [[ $(exported_symbols "$module") == ggml_backend_init ]] ||
      die "$module exports more than its entry point"
  done
}
