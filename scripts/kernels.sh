#!/usr/bin/env bash
# Compiles each kernel in csrc/cuda/kernels into OUT_DIR, as PTX in a C++ string. $NVCC must be of CUDA 12.0: a driver
# reads no PTX that is newer than itself.
set -euo pipefail
out=${1:?usage, from the root of the checkout: scripts/kernels.sh OUT_DIR}
nvcc=${NVCC:-nvcc}
if [[ $("$nvcc" --version) != *"release 12.0,"* ]]; then
  echo "$nvcc is not of CUDA 12.0; see docs/development.md" >&2
  exit 1
fi

mkdir -p "$out"
for source in csrc/cuda/kernels/*.cu; do
  name=$(basename "$source" .cu)
  case $name in
    split_product) oldest=sm_90a ;; # and no newer one
    ordered_product) oldest=sm_80 ;;
    *) oldest=sm_50 ;;
  esac
  ptx=$("$nvcc" -std=c++17 -Werror all-warnings -ptx -arch="$oldest" -o /dev/stdout "$source")
  {
    echo "// Code generated from $name.cu by \`make kernels\`. DO NOT EDIT."
    echo 'R"ptx('
    sed -E 's://.*::; s/[[:space:]]+/ /g; s/^ | $//g; /^$/d' <<<"$ptx"
    echo ')ptx"'
  } >"$out/$name.ptx"
done
