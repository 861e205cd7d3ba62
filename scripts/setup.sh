# shellcheck shell=bash
# Installs what is missing, and builds. Sourced by ./run, in the repository's root.

BUILD=$PWD/build/dev
PYTHON=$PWD/.venv/bin/python
JOBS=$(nproc)
EVERY_GPU="75-real;80;90-real;100-real;120"
export CCACHE_BASEDIR=$PWD CCACHE_SLOPPINESS=pch_defines,time_macros

fail() {
  echo "$*" >&2
  exit 1
}

install_tools() {
  local package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "Not Debian or Ubuntu: see docs/internals/building.md for what must be installed." >&2
    return
  fi
  for package in g++ make cmake ninja-build ccache python3-dev python3-venv libdmlc-dev libhwy-dev \
    nlohmann-json3-dev libdlpack-dev libxxhash-dev "$@"; do
    [[ $(dpkg-query -W -f='${Status}' "$package" 2>/dev/null) == *" installed" ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${missing[@]}" >/dev/null
}

install_python() {
  echo "Checking the Python packages in .venv"
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  "$PYTHON" -m pip install -q --disable-pip-version-check -c scripts/constraints.txt numpy pyarrow tqdm nanobind "$@"
  echo "$BUILD/python" >"$("$PYTHON" -c 'import site; print(site.getsitepackages()[0])')/mxpool.pth"
}

# The oracle of the tests, and a peer. It needs an old NumPy, and so an environment of its own.
install_mxnet() {
  local python
  if [[ -z ${MXPOOL_MXNET_PYTHON:-} && ! -e .venv-mxnet/complete && $(uname -m) == x86_64 ]]; then
    for python in python3 python3.11 python3.10; do
      "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info >= (3, 12))' 2>/dev/null || continue
      "$python" -m venv --clear .venv-mxnet
      .venv-mxnet/bin/pip install -q --disable-pip-version-check mxnet==1.9.1 'numpy<1.24' 'pyarrow<26'
      touch .venv-mxnet/complete
      break
    done
  fi
  if [[ -e .venv-mxnet/complete ]]; then : "${MXPOOL_MXNET_PYTHON:=$PWD/.venv-mxnet/bin/python}"; fi
  [[ -n ${MXPOOL_MXNET_PYTHON:-} ]] || echo "MXNet needs Python 3.11 or older on x86-64: going on without it."
  export MXPOOL_MXNET_PYTHON
}

# Such as 90, or nothing without a GPU.
gpu_architecture() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9]*\)\.\([0-9]\)$/\1\2/p' || true
}

has_usable_gpu() {
  "$PYTHON" -c 'import sys, mxpool; sys.exit(mxpool.context.num_gpus() == 0)'
}

# Sets NVCC. Where there is no toolkit, NVIDIA's wheels provide one.
find_nvcc() {
  local toolkit=$PWD/build/cuda/nvidia/cu13
  NVCC=${CUDACXX:-$(PATH=$PATH:/usr/local/cuda/bin command -v nvcc || true)}
  [[ -z $NVCC ]] || return 0
  if [[ ! -e $toolkit/lib64 ]]; then
    "$PYTHON" -m pip install -q --disable-pip-version-check --upgrade --target build/cuda \
      'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*'
    ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
    ln -s lib "$toolkit/lib64"
  fi
  NVCC=$toolkit/bin/nvcc
}

# The x86 vector targets that this processor would never choose, as a CMake list.
unused_vectors() {
  if grep -qw avx512dq /proc/cpuinfo; then
    echo "SSE4;AVX2"
  elif grep -qw avx2 /proc/cpuinfo; then
    echo "SSE4;AVX3"
  fi
}

# CI and the kit build for every processor, and for GPUs from the oldest to the newest. Anyone else
# builds for their own machine, which is far quicker. CUDAARCHS asks for GPU code where there is no GPU.
configure() {
  local architectures=${CUDAARCHS:-$(gpu_architecture)}
  local options=(-DMXPOOL_PYTHON=ON -DPython_EXECUTABLE="$PYTHON")
  if [[ -n ${CI:-} ]]; then
    architectures="75-real;80-real;90-real;120"
    options+=(-DMXPOOL_SKIP_VECTORS= -DMXPOOL_WERROR=ON)
  elif [[ -n ${FOR_ANY_MACHINE:-} ]]; then
    architectures=${CUDAARCHS:-$EVERY_GPU}
    options+=(-DMXPOOL_SKIP_VECTORS=)
  else
    options+=(-DMXPOOL_SKIP_VECTORS="$(unused_vectors)")
  fi
  if [[ -n $architectures ]]; then
    find_nvcc
    options+=(-DMXPOOL_CUDA=AUTO -DCMAKE_CUDA_COMPILER="$NVCC" -DCMAKE_CUDA_ARCHITECTURES="$architectures")
    [[ -z ${CI:-} ]] || options+=(-DMXPOOL_CUDA=ON)
  else
    options+=(-DMXPOOL_CUDA=OFF)
  fi
  if command -v ninja >/dev/null; then options+=(-G Ninja); fi
  cmake -S . -B "$BUILD" --log-level=WARNING --no-warn-unused-cli "${options[@]}" "$@"
}

# build [CMAKE_OPTION...] [-- TARGET...]
build() {
  local options=()
  while (($# > 0)) && [[ $1 != -- ]]; do
    options+=("$1")
    shift
  done
  configure "${options[@]}"
  cmake --build "$BUILD" -j "$JOBS" ${1:+--target "${@:2}"}
}
