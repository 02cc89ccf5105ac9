#!/usr/bin/env bash
# Installs libtorch into PREFIX, and builds the shim as PREFIX/lib/libtorchmem.so. The Dockerfile runs this.
# The folder then works without a compiler on any machine that has it at the same path. Needs micromamba and g++.
set -euo pipefail

if (($# != 4)) || [[ $2 != cpu && ! $2 =~ ^cuda([0-9]+)\.([0-9])$ ]]; then
  echo "usage: install-libtorch.sh TORCHMEM_BINARY cpu|cudaMAJOR.MINOR LIBTORCH_VERSION NEW_PREFIX" >&2
  exit 2
fi
torchmem=$1 variant=$2 version=$3 prefix=$(realpath -m "$4")
if [[ -e $prefix ]]; then
  echo "$prefix exists already" >&2
  exit 2
fi

# An image is built without a GPU, so the solver must be told which CUDA to assume.
[[ $variant == cpu ]] || export CONDA_OVERRIDE_CUDA=${variant#cuda}
micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge \
  "libtorch[version='$version.*',build='${variant/./}_*']"

# CMake and the CUDA headers go into this cache, and so stay out of the prefix.
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT
env -u TORCHMEM_SHIM LIBTORCH="$prefix" TORCHMEM_CACHE="$cache" "$torchmem" setup --device cpu
install -m 644 "$cache"/shims/libtorchmem-*.so "$prefix/lib/libtorchmem.so"
rm -rf "$prefix/include"
