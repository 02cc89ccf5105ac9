#!/usr/bin/env bash
# Builds the release archive for this machine's architecture into dist/. $VERSION names it (default: from git).
# The same commit, Go and C compiler give the same bytes, wherever and whenever they are built.
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C
go=${GO:-go}

version=${VERSION:-$(git describe --tags --always --dirty --abbrev=12)}
if [[ ! $version =~ ^[A-Za-z0-9][A-Za-z0-9._+-]*$ ]]; then
  echo "the version '$version' must be letters, digits and ._+-" >&2
  exit 2
fi
name=torchmem-$version-linux-$("$go" env GOARCH)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/$name
mkdir -p "$root/completions"

CGO_ENABLED=1 "$go" build -trimpath -buildvcs=false -o "$root/bin/torchmem" \
  -ldflags="-s -w -X main.version=$version -X main.commit=$(git rev-parse HEAD)" ./cmd/torchmem
"$root/bin/torchmem" completion bash >"$root/completions/torchmem.bash"
"$root/bin/torchmem" completion zsh >"$root/completions/_torchmem"
"$root/bin/torchmem" completion fish >"$root/completions/torchmem.fish"
scripts/notices.sh >"$root/THIRD_PARTY_NOTICES"
git ls-files -z LICENSE README.md CHANGELOG.md docs examples deploy ':!*_test.go' ':!deploy/kserve/check' |
  xargs -0 cp --parents --target-directory="$root"

rm -rf dist
mkdir dist
tar --create --directory="$stage" --format=gnu --sort=name --owner=0 --group=0 --numeric-owner --mode='a=rX,u+w,a-s' \
  --mtime="@${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}" "$name" | gzip -9 --no-name >"dist/$name.tar.gz"
(cd dist && sha256sum "$name.tar.gz" | tee SHA256SUMS)
