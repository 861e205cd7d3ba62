# shellcheck shell=bash
# ./run gpu-check and ./run gpu-kit. Sourced by ./run, after setup.sh.

KIT=$PWD/gpu-kit

# The headers and libraries that an offline machine lacks, and MXNet's answers to the oracle tests.
gpu_kit() {
  local packages=(libdmlc-dev libhwy-dev nlohmann-json3-dev libbenchmark-dev) file
  install_tools libboost-test-dev "${packages[@]}"
  install_mxnet
  mkdir -p "$KIT"
  {
    echo /usr/include/boost
    dpkg -L "${packages[@]}" | grep -E '^/usr/(include|lib)/' | while read -r file; do
      [[ -d $file ]] || echo "$file"
      if [[ $file == *.so ]]; then compgen -G "$file.*" || true; fi
    done
  } | sort -u | cut -c2- | tar -C / -czf "$KIT/libraries.tar.gz" -T -
  [[ -z ${MXPOOL_MXNET_PYTHON:-} ]] ||
    "$MXPOOL_MXNET_PYTHON" tests/python/mxnet_cases.py "$KIT/mxnet_outcomes.json"
  echo "Wrote gpu-kit/ ($(du -sm "$KIT" | cut -f1) MiB). Take it to the GPU machine with the checkout."
}

gpu_step_build() {
  local options=(-DMXPOOL_CUDA=ON -DMXPOOL_TESTS=ON -DMXPOOL_BENCHMARKS=ON)
  [[ -n $(gpu_architecture) ]] || local CUDAARCHS=${CUDAARCHS:-90}
  if [[ -d $KIT ]]; then
    mkdir -p "$BUILD/kit"
    tar -C "$BUILD/kit" --skip-old-files -xzf "$KIT/libraries.tar.gz"
    options+=(-DCMAKE_PREFIX_PATH="$BUILD/kit/usr" -DMXPOOL_FETCH=OFF)
  else
    install_tools libboost-test-dev libbenchmark-dev
    BUILD=$PWD/build/dev install_python pytest pytest-xdist scipy torch
  fi
  NINJA_STATUS='[ninja] ' build "${options[@]}" -- _core mxpool_tests mxpool_benchmarks |
    grep -v '^\[ninja\] '
  [[ -z $(gpu_architecture) ]] || has_usable_gpu || fail "this build of mxpool finds no GPU"
}

gpu_step_bench() {
  # shellcheck disable=SC2086
  "$PYTHON" benchmarks/run.py --gpu --native "$BUILD/benchmarks/mxpool_benchmarks" \
    --json "$REPORTS/gpu-benchmarks.json" ${SUITES//,/ }
}

gpu_step_test() {
  local status=0 workers=()
  [[ -d $KIT ]] || install_mxnet
  ctest --test-dir "$BUILD" --output-on-failure -j "$JOBS" -L gpu || status=1
  if "$PYTHON" -c 'import xdist' 2>/dev/null; then workers=(-p xdist -n $((JOBS / 2 + 1))); fi
  # The machine's other plugins may warn, which these tests take for an error.
  PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 MXPOOL_TEST_CONTEXT=gpu \
    "$PYTHON" -m pytest -q -rf --tb=short "${workers[@]}" || status=1
  return "$status"
}

# The tools run side by side, since each keeps one core busy and the GPU nearly idle.
gpu_step_sanitize() {
  local sanitizer tool status=0
  local -A running
  sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer) || fail "compute-sanitizer is missing"
  for tool in memcheck racecheck synccheck initcheck; do
    # In a subshell, since waiting for a pipeline that has ended gives only its last status.
    (MXPOOL_TEST_CONTEXT=gpu "$sanitizer" --tool "$tool" --error-exitcode 1 --print-limit 3 \
      "$BUILD/tests/mxpool_tests" --run_test=copy,row_index,expression,scoring,kernels 2>&1 |
      sed -u "s/^=*/$tool:/") &
    running[$tool]=$!
  done
  for tool in "${!running[@]}"; do wait "${running[$tool]}" || status=1; done
  return "$status"
}

# Runs a step for at most that many seconds, and says how it ended.
gpu_run_step() {
  local step=$1 limit=$2 start=$SECONDS status=0 outcome
  echo "== $step"
  timeout --kill-after=5 "$limit" bash -euo pipefail -c "$(declare -f); gpu_step_$step" </dev/null || status=$?
  case $status in
    0) outcome=passed ;;
    124 | 137) outcome="FAILED: out of time" ;;
    *) outcome=FAILED ;;
  esac
  echo "== $step $outcome, in $((SECONDS - start)) s"
  return "$status"
}

gpu_check() {
  local step steps=() failed=() limit=540 left report
  export REPORTS=build SUITES=
  while (($# > 0)); do
    case $1 in
      --out | --suites | --seconds)
        (($# > 1)) || fail "gpu-check: $1 needs a value"
        case $1 in --out) REPORTS=$2 ;; --suites) SUITES=$2 ;; *) limit=$2 ;; esac
        shift
        ;;
      build) [[ ${steps[*]} ]] || steps=(build) ;;
      bench | test | sanitize) steps=("${steps[@]:-build}" "$1") ;;
      *) fail "gpu-check has no step or option '$1': see ./run help" ;;
    esac
    shift
  done
  [[ $limit =~ ^[1-9][0-9]*$ ]] || fail "gpu-check: --seconds takes a positive whole number, not '$limit'"
  ((${#steps[@]} > 0)) || steps=(build bench test sanitize)
  if [[ -z $(gpu_architecture) && ${steps[*]} != build ]]; then
    fail "gpu-check: this machine has no NVIDIA GPU, or no driver. Only './run gpu-check build' works here."
  fi

  [[ $REPORTS == /* || $REPORTS == build ]] || REPORTS=$CALLED_FROM/$REPORTS
  report=$REPORTS/gpu-report.txt
  export KIT JOBS PYTHON BUILD=$PWD/build/gpu
  export PYTHONPATH=$BUILD/python PYTHONUNBUFFERED=1
  if [[ -d $KIT ]]; then
    PYTHON=$(command -v python3)
    if [[ -e $KIT/mxnet_outcomes.json ]]; then export MXPOOL_MXNET_OUTCOMES=$KIT/mxnet_outcomes.json; fi
  fi
  mkdir -p "$BUILD" "$REPORTS"
  {
    echo "mxpool gpu-check, $(date -u +%F), commit $(git describe --always --dirty 2>/dev/null || echo unknown)"
    nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>/dev/null || echo "No GPU"
  } | tee "$report"

  left=${#steps[@]}
  SECONDS=0
  for step in "${steps[@]}"; do
    # Nothing works without the build, which may take all the time. A later step may take
    # two shares of what is left, and leaves one for each step after it.
    local seconds=$((limit > SECONDS ? limit - SECONDS : 0))
    [[ $step == build ]] || seconds=$((seconds - seconds * (left - 1) / (left + 1)))
    gpu_run_step "$step" $((seconds + 1)) 2>&1 | tee -a "$report" || failed+=("$step")
    [[ ${failed[*]} != build ]] || break
    left=$((left - 1))
  done
  echo "The report is $report"
  ((${#failed[@]} == 0)) || fail "gpu-check failed: ${failed[*]}"
}
