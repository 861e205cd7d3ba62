# shellcheck shell=bash
# ./run gpu-kit and ./run gpu-rehearsal. Sourced by ./run, after setup.sh.

KIT=$PWD/gpu-kit
KIT_PACKAGES=(libdmlc-dev libdlpack-dev libhwy-dev nlohmann-json3-dev libxxhash-dev libbenchmark-dev)
KIT_MOST_MIB=56

# The packages' files, and the shared libraries that their links lead to.
kit_files() {
  local file
  echo /usr/include/boost
  dpkg -L "${KIT_PACKAGES[@]}" | grep -v '^/usr/share/doc' | while read -r file; do
    [[ -d $file ]] || echo "$file"
    if [[ $file == *.so ]]; then compgen -G "$file.*" || true; fi
  done
}

# What a machine without a network lacks, and the C++ tests, built for any recent GPU.
gpu_kit() {
  local stage=$PWD/build/kit size
  install_tools libboost-test-dev "${KIT_PACKAGES[@]}"
  install_python
  install_mxnet
  rm -rf "$stage"
  mkdir -p "$stage"/{gpu-kit,tests}

  find CMakeLists.txt cmake cpp_api include ops storage tests -path tests/python -prune -o \
    -type f -not -name '*.py*' -print0 | xargs -0 sha256sum >"$stage/gpu-kit/sources.sha256"
  FOR_ANY_MACHINE=1 build -DMXPOOL_TESTS=ON -DMXPOOL_CUDA=ON -- mxpool_tests
  strip --strip-debug -o "$stage/tests/mxpool_tests" "$BUILD/tests/mxpool_tests"
  cp -L "$(ldd "$stage/tests/mxpool_tests" | awk '/libhwy/ {print $3}')" "$stage/tests"
  tar -C "$stage/tests" -czf "$stage/gpu-kit/tests.tar.gz" .

  "$PYTHON" -m pip install -q --disable-pip-version-check --no-compile --no-deps \
    -c scripts/constraints.txt --target "$stage/python" nanobind tqdm
  kit_files | sort -u | cut -c2- | tar -czf "$stage/gpu-kit/libraries.tar.gz" -C / -T - -C "$stage" python
  [[ -z ${MXPOOL_MXNET_PYTHON:-} ]] ||
    "$MXPOOL_MXNET_PYTHON" tests/python/mxnet_cases.py "$stage/gpu-kit/mxnet_outcomes.json"

  (cd "$stage" && sha256sum gpu-kit/* >kit.sha256 && mv kit.sha256 gpu-kit)
  size=$(du -sm --apparent-size "$stage/gpu-kit" | cut -f1)
  ((size < KIT_MOST_MIB)) || fail "The kit takes $size MiB, and must stay under $KIT_MOST_MIB."
  rm -rf "$KIT"
  mv "$stage/gpu-kit" "$KIT"
  echo "Wrote gpu-kit/ ($size MiB). Git ignores it, so take it to the GPU's machine yourself."
}

# Sets CXX to GCC 13, which Ubuntu 24.04 has, if this machine has it or can get it.
choose_gcc_13() {
  local prefix=$PWD/build/gcc-13 conda
  conda=$prefix/bin/$(uname -m)-conda-linux-gnu-g++
  if command -v g++-13 >/dev/null; then
    export CXX=g++-13
  elif [[ -x $conda ]] || { command -v micromamba >/dev/null &&
    micromamba create -q -y -p "$prefix" -c conda-forge gxx_impl_linux-64=13 'sysroot_linux-64>=2.34'; }; then
    export CXX=$conda CXXFLAGS="-idirafter /usr/include" LD_LIBRARY_PATH=$prefix/lib
  else
    echo "Left out: GCC 13 (there is neither g++-13 nor micromamba)"
  fi
  export CUDAHOSTCXX=${CXX:-}
}

# Makes the kit, and uses it as a bare machine would.
gpu_rehearsal() {
  gpu_kit
  install_tools util-linux mount
  install_python pytest scipy
  find_nvcc
  choose_gcc_13
  CUDACXX=$NVCC "$PYTHON" -m pytest -q tests/gpu_kit
}
