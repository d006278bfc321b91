# shellcheck shell=bash disable=SC2154 # root and suite come from common.sh and debian.sh
# llama.cpp's and whisper.cpp's own model converters, run by the Python of the same Debian suite.
# Debian's torch needs no GPU libraries, and so is a tenth of the size of PyPI's.

converter=$HEXLOOM_CACHE/converter

unpack_converter() (
  local libraries=(python3-gguf python3-sentencepiece python3-torch python3-transformers)
  local converters=(llama.cpp-tools whisper.cpp-tools)
  local wanted scratch=$converter/apt
  wanted=$(digest "$suite" "${libraries[@]}" "${converters[@]}")
  is_current "$converter/stamp" "$wanted" && return
  say "downloading the model converter from Debian $suite (about 300 MB)"
  rm -rf "$converter"
  use_suite "$suite" "$scratch"
  apt-get -qq install --download-only --no-install-recommends "${libraries[@]}" >/dev/null
  (cd "$scratch/cache/archives" && apt-get -qq download "${converters[@]}")
  unpack_packages "$scratch/cache/archives" "$converter"
  rm -rf "$scratch"
  echo "$wanted" >"$converter/stamp"
)

converter_python() {
  local usr=$converter/usr libraries loader
  locked converter unpack_converter
  libraries=$(dirname "$usr"/lib/*/libc.so.6)
  loader=$libraries/$(basename "$(patchelf --print-interpreter "$usr/bin/python3")")
  PYTHONHOME=$usr PYTHONPATH=$usr/share/llama.cpp/llama.cpp-tools \
    "$loader" --library-path "$libraries:$libraries/blas:$libraries/lapack:$usr/lib" \
    "$usr/bin/python3" -s "$@"
}

# Downloads the weights, configuration and tokenizer of a Hugging Face model into a folder.
download_checkpoint() {
  converter_python "$root/scripts/lib/checkpoint.py" "$1" "$2"
}

convert_to_gguf() {
  local repository=$1 scratch=$2 output=$3
  download_checkpoint "$repository" "$scratch/checkpoint"
  say "converting $repository"
  logged converter_python "$converter/usr/share/doc/llama.cpp-tools/scripts/convert_hf_to_gguf.py" \
    --outtype f16 --model-name "${repository#*/}" --outfile "$output" "$scratch/checkpoint"
}

convert_to_whisper() {
  local repository=$1 scratch=$2 output=$3
  download_checkpoint "$repository" "$scratch/checkpoint"
  say "converting $repository"
  logged converter_python "$root/scripts/lib/mel_filters.py" "$scratch/checkpoint" "$scratch"
  logged converter_python "$converter/usr/share/doc/whisper.cpp-tools/examples/convert-h5-to-ggml.py" \
    "$scratch/checkpoint" "$scratch" "$scratch"
  mv "$scratch/ggml-model.bin" "$output"
}
