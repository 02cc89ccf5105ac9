#!/usr/bin/env bash
# Runs every GPU test and benchmark on a host without Go, from the binaries that `make gpu-bundle` builds.
# Run it from the root of the checkout. It goes on after a failure, and exits non-zero if there was one.
#
# The models are exported into $TORCHMEM_MODELS (default: models) unless it holds them already. That needs a python3
# with torch, torchvision and transformers, as does the zoo of small real architectures, which goes into $TORCHMEM_ZOO
# (default: build/zoo) on every run. $STEPS, a regular expression, picks some of the steps that follow the set-up.
#
# The fleet-* steps compare throughput with plain PyTorch, and each takes minutes. They export 20 GB of models into
# $TORCHMEM_FLEET (default: build/fleet). $FLEET_FLAGS goes to tools/compare_fleet.py, as in "--seeds 4 --requests 1000".
set -uo pipefail

if (($# < 1 || $# > 2)) || [[ ! -x $1/torchmem || ! -f tools/export_models.py ]]; then
  echo "usage, from the root of the checkout: scripts/gpu-check.sh BUNDLE_DIR [OUT_DIR]" >&2
  echo "BUNDLE_DIR holds what 'make gpu-bundle' puts into build/gpu; logs go to OUT_DIR (default: build/gpu-check)" >&2
  exit 2
fi
bundle=$(realpath "$1")
out=$(realpath -m "${2:-build/gpu-check}")
TORCHMEM_MODELS=$(realpath -m "${TORCHMEM_MODELS:-models}")
TORCHMEM_ZOO=$(realpath -m "${TORCHMEM_ZOO:-build/zoo}")
export TORCHMEM_MODELS TORCHMEM_ZOO TORCHMEM_REQUIRE_GPU=1
summary=$out/summary.txt
mkdir -p "$out" && : >"$summary" || exit

# step NAME COMMAND...: runs the command, logs it to NAME.log and adds its verdict to the summary.
step() {
  local name=$1 start=$SECONDS verdict=ok
  shift
  if ! "$@" >"$out/$name.log" 2>&1; then
    verdict=FAIL
    echo "== $name failed; from $out/$name.log:"
    grep -E -m 10 '^\s*--- FAIL|^panic:' "$out/$name.log"
    tail -n 15 "$out/$name.log"
  fi
  printf '%-4s %-18s %4ds\n' "$verdict" "$name" $((SECONDS - start)) >>"$summary"
}

have_models() {
  local name
  for name in image_{mobilenet_v3,resnet50,resnet152,vgg19} text_{bert_base,bert_large,lstm}; do
    [[ -s $TORCHMEM_MODELS/$name.pt ]] || return
  done
}

check() { if [[ $1 =~ ${STEPS:-.} ]]; then step "$@"; fi; }

# tests PACKAGE FLAG...: runs a test binary. It skips the tests in $SKIP, and leaves CPU subtests to `make test`.
tests() (cd "$1" && "$bundle/${1##*/}.test" -test.v -test.timeout=20m -test.skip "${SKIP:+$SKIP|}/^cpu$" "${@:2}")

torchmem() { "$bundle/torchmem" "$@" --device cuda; }
bench_swap() { torchmem bench swap "$TORCHMEM_MODELS" --json >"$out/bench-swap.json"; }

# fleet NAME SCENARIO...: scenarios that are given together load their models once, if they share a budget and inputs.
fleet() {
  local flags
  read -ra flags <<<"${FLEET_FLAGS:-}"
  python3 tools/compare_fleet.py "${@:2}" --torchmem "$bundle/torchmem" --models "${TORCHMEM_FLEET:-build/fleet}" \
    --json "$out/fleet-$1.json" "${flags[@]}"
}

fleet_protocols() {
  python3 tools/compare_protocols.py --torchmem "$bundle/torchmem" --models "${TORCHMEM_FLEET:-build/fleet}" \
    --json "$out/fleet-protocols.json"
}

# The test only reports its times. After a fatal error, and after a release, the next request must take at most 3 s.
serve_recovery() {
  tests cmd/torchmem -test.run ServeRecovers |
    awk '{ print } /next request after an? / { seen++; if ($(NF - 1) > 3) slow++ } END { exit slow || seen != 2 }'
}

have_models || step export python3 tools/export_models.py "$TORCHMEM_MODELS" &
step export-zoo python3 -m tools.fixtures --zoo "$TORCHMEM_ZOO" &
step setup torchmem setup
wait

# These look only at their own process's memory, so they can share the GPU.
alone='AnotherProcess|DefaultBudgets'
(
  export OMP_NUM_THREADS=2 TORCHMEM_SOAK=1
  check test-torchbind tests torchbind &
  SKIP="$alone|Registering|Soak|BenchmarkModels" check test-manager tests manager &
  check test-models tests manager -test.run BenchmarkModels &
  check test-cycles tests manager -test.run Registering &
  check test-soak tests manager -test.run 'Soak$' &
  check test-shapes tests manager -test.run SoakThousands &
  check test-track tests manager/track &
  check test-fit tests manager/fit &
  wait
)

check bench-swap bench_swap
check check-report python3 tools/check_report.py "$bundle/torchmem" "$TORCHMEM_MODELS"
check test-crowded tests manager -test.run "$alone"
check test-report tests manager/report
check test-formats tests manager/report/format
SKIP=ServeRecovers check test-commands tests cmd/torchmem
check serve-recovery serve_recovery
check report torchmem report "$TORCHMEM_MODELS/image_vgg19.pt" --input 1x3x224x224
check bench-overhead tests manager -test.run '^$' -test.bench 'Overhead|Registered' -test.benchtime 5x
check bench-flood tests manager -test.run '^$' -test.bench Flood -test.benchtime 50x
check bench-tracker tests manager/track -test.run '^$' -test.bench Cost -test.benchtime 100x
check bench-empty-cache torchmem bench empty-cache "$TORCHMEM_MODELS/image_resnet50.pt" --input 1x3x224x224 \
  --plot "$out/empty-cache.svg"
check fleet-swapping fleet swapping zipf one-client uniform round-robin
for scenario in resident batch-32 float16 text-lengths burst; do
  check "fleet-$scenario" fleet "$scenario" "$scenario"
done
check fleet-techniques fleet techniques no-{cost-policy,lanes,partial-eviction,host-tables,compression,overtaking,sharing,kernels,replay}
check fleet-protocols fleet_protocols

echo "== summary; the logs are in $out"
cat "$summary"
! grep -q '^FAIL' "$summary"
