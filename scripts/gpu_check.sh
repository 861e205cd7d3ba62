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
  if [[ -d $KIT ]]; then
    mkdir -p "$BUILD/kit"
    tar -C "$BUILD/kit" --skip-old-files -xzf "$KIT/libraries.tar.gz"
    options+=(-DCMAKE_PREFIX_PATH="$BUILD/kit/usr" -DMXPOOL_FETCH=OFF)
  else
    install_tools libboost-test-dev libbenchmark-dev
    BUILD=$PWD/build/dev install_python pytest scipy torch
  fi
  build "${options[@]}" -- _core mxpool_tests mxpool_benchmarks
}

gpu_step_test() {
  ctest --test-dir "$BUILD" --output-on-failure -j "$JOBS" -L 'gpu|ptx'
  MXPOOL_TEST_CONTEXT=gpu "$PYTHON" -m pytest -q
}

gpu_step_sanitize() {
  local tool
  tool=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer) || fail "compute-sanitizer is missing"
  MXPOOL_TEST_CONTEXT=gpu "$tool" --tool memcheck --error-exitcode 1 \
    "$BUILD/tests/mxpool_tests" --run_test=copy,row_index,expression,scoring
}

gpu_step_bench() {
  "$PYTHON" benchmarks/run.py --gpu --native "$BUILD/benchmarks/mxpool_benchmarks" \
    --json "$BUILD/benchmarks.json"
}

gpu_check() {
  local step steps=("$@") status failed=() start report=$PWD/build/gpu-report.txt
  ((${#steps[@]} > 0)) || steps=(build test sanitize bench)
  for step in "${steps[@]}"; do
    declare -F "gpu_step_$step" >/dev/null || fail "gpu-check has no step '$step': build, test, sanitize or bench"
  done
  if [[ -z $(gpu_architecture) && ${steps[*]} != build ]]; then
    fail "gpu-check: this machine has no NVIDIA GPU, or no driver. Only './run gpu-check build' works here."
  fi

  BUILD=$PWD/build/gpu
  export PYTHONPATH=$BUILD/python PYTHONUNBUFFERED=1
  if [[ -d $KIT ]]; then
    PYTHON=$(command -v python3)
    if [[ -e $KIT/mxnet_outcomes.json ]]; then export MXPOOL_MXNET_OUTCOMES=$KIT/mxnet_outcomes.json; fi
  elif [[ ${steps[*]} == *test* ]]; then
    install_tools
    install_mxnet
  fi
  mkdir -p "$BUILD"
  {
    echo "mxpool gpu-check, $(date -u +%F), commit $(git describe --always --dirty 2>/dev/null || echo unknown)"
    nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>/dev/null || echo "No GPU"
  } | tee "$report"

  for step in "${steps[@]}"; do
    start=$SECONDS
    # Not in a condition, where bash would ignore set -e inside the step.
    set +e
    (
      set -e
      echo "== $step"
      [[ $step == build ]] || has_usable_gpu || fail "this build of mxpool finds no GPU"
      "gpu_step_$step"
    ) 2>&1 | tee -a "$report"
    status=$?
    set -e
    ((status == 0)) || failed+=("$step")
    echo "== $step $( ((status == 0)) && echo passed || echo FAILED) in $((SECONDS - start)) s" | tee -a "$report"
    [[ $step != build || $status == 0 ]] || break
  done
  echo "The report is build/gpu-report.txt"
  ((${#failed[@]} == 0)) || fail "gpu-check failed: ${failed[*]}"
}
