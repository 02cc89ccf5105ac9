#!/usr/bin/env bash
# Installs torchmem outside the checkout in each of three ways, and has each serve more models than fit, with PyTorch's
# answers: from the release archive, from a clone of the last commit, and as a dependency of a new Go module.
# All use the usual cache. A shim there is named after the source that a binary embeds, so it hides nothing.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset TORCHMEM_SHIM

fail() {
  echo "FAIL: $*" >&2
  exit 1
}

# serves COMMAND...: the command, which fails on a wrong answer, must say that its models were larger than its budget.
serves() {
  local output pattern='Served ([0-9]+)[0-9.]* MiB of models .*under a budget of ([0-9]+)[0-9.]* MiB'
  output=$("$@") || fail "$*: $output"
  [[ $output =~ $pattern ]] || fail "$* did not say what it served: $output"
  ((BASH_REMATCH[1] > BASH_REMATCH[2])) || fail "all the models fit: ${BASH_REMATCH[0]}"
  echo "${BASH_REMATCH[0]}"
}

echo "== the archive"
make --silent --directory="$checkout" dist
cp -r "$checkout/dist" "$work/download"
cd "$work/download"
sha256sum --check SHA256SUMS
tar --extract --strip-components=1 --file torchmem-*.tar.gz
for file in LICENSE THIRD_PARTY_NOTICES docs/install.md completions/torchmem.bash deploy/haproxy.cfg; do
  [[ -s $file ]] || fail "the archive lacks $file"
done
[[ $(bin/torchmem version) == *$(git -C "$checkout" rev-parse HEAD)* ]] || fail "the binary does not name its commit"
serves bin/torchmem demo

echo "== a clone"
git -c advice.detachedHead=false clone --quiet "file://$checkout" "$work/clone"
cd "$work/clone"
serves make demo
if git -C "$checkout" diff --quiet HEAD; then
  (umask 077 && TZ=Asia/Tokyo make --silent dist)
  cmp dist/SHA256SUMS "$work/download/SHA256SUMS" || fail "the archive is not reproducible"
else
  echo "SKIP: the checkout has uncommitted changes, so its archive is not compared with the clone's"
fi

echo "== a new module"
mkdir "$work/module"
cd "$work/module"
cp "$work/clone/scripts/testdata/consumer/main.go" .
cp -r "$work/clone/internal/demo/models" models
gunzip models/*.gz
go mod init example.com/consumer
go mod edit -replace "github.com/torchmem/torchmem=$work/clone"
go mod tidy
go build -o consumer .
serves ./consumer models
# prometheus/procfs only reads /proc, and is no part of Prometheus's client.
linked=$(go list -deps .)
grep -q '/torchmem/manager$' <<<"$linked" || fail "the list of linked packages lacks manager"
if grep -E 'grpc|protobuf|prometheus/(client_|common)|spf13/' <<<"$linked"; then
  fail "importing manager links the packages above"
fi

echo "3 passed, 0 failed"
