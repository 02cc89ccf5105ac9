#!/usr/bin/env bash
# Prints the licences and notices of all the Go code that is linked into the command. Run it from the root of the checkout.
set -euo pipefail
export LC_ALL=C
go=${GO:-go}

# notices FOLDER: lists those of one folder.
notices() {
  find -H "$1" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' -o -iname 'patents*' \) \
    ! -name '*.go' | sort
}

# section TITLE ROOT [PACKAGE_FOLDER...]: code that a module has copied in may have its own licence, in a folder below.
section() {
  local title=$1 root=$2 folder file
  if [[ -z $(notices "$root") ]]; then
    echo "no licence was found for $title in $root" >&2
    exit 1
  fi
  for folder in "${@:2}"; do
    while [[ $folder == "$root"* ]]; do
      notices "$folder"
      folder=${folder%/*}
    done
  done | sort -u | while read -r file; do
    printf '\n======== %s: %s\n\n' "$title" "${file#"$root"/}"
    cat "$file"
  done
}

packages=$("$go" list -deps -f $'{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}\t{{$.Dir}}{{end}}{{end}}' ./cmd/torchmem)
echo "torchmem includes the following software."
section "Go $("$go" env GOVERSION)" "$("$go" env GOROOT)"
cut -f1,2 <<<"$packages" | sort -u | while IFS=$'\t' read -r module root; do
  mapfile -t folders < <(grep -F "$module"$'\t' <<<"$packages" | cut -f3)
  section "$module" "$root" "${folders[@]}"
done
