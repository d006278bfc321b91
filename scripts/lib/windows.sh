# shellcheck shell=bash
# What the scripts that build for Windows share.

# Checks that the DLLs and programs of a machine, x64 or arm64, export only ggml's entry point, and
# import only from DLLs that Windows 10 has.
check_windows_files() {
  local format=COFF-x86-64 file headers wanted found
  local system='kernel32|advapi32|msvcrt|api-ms-win-crt-[a-z]+-l1-1-0|api-ms-win-core-synch-l1-2-0'
  [[ $1 == x64 ]] || format=COFF-ARM64
  for file in "${@:2}"; do
    headers=$(llvm-readobj-19 --coff-imports --coff-exports "$file")
    grep -qx "Format: $format" <<<"$headers" || die "$file is not built for $1"
    found=$(awk '/^Export/ { inside = 1 } inside && $1 == "Name:" { print $2 }' <<<"$headers")
    wanted=
    [[ $file != *.dll ]] || wanted=ggml_backend_init
    [[ $found == "$wanted" ]] || die "$file exports '$found', and should export '$wanted'"
    found=$(awk '/^Export/ { exit } $1 == "Name:" { print $2 }' <<<"$headers")
    grep -qix kernel32.dll <<<"$found" || die "the imports of $file cannot be read"
    if found=$(grep -Eivx "($system)\.dll" <<<"$found"); then
      die "$file needs a DLL that Windows may lack: $found"
    fi
  done
}
