# Each library comes from the system, else from its pinned release, else the error names its package.
include(FetchContent)
option(MXPOOL_FETCH "Download the libraries that the system lacks" ON)

# Checks and unpacks a release, and sets <name>_SOURCE_DIR, without adding its targets.
function(mxpool_fetch name package url sha256)
  set(archive ${PROJECT_BINARY_DIR}/downloads/${name}.tar.gz)
  if(MXPOOL_FETCH AND NOT EXISTS ${archive})
    file(DOWNLOAD ${url} ${archive}.part STATUS status INACTIVITY_TIMEOUT 20 TLS_VERIFY ON)
    if(status MATCHES "^0;")
      file(RENAME ${archive}.part ${archive})
    endif()
  endif()
  if(NOT EXISTS ${archive})
    message(FATAL_ERROR "${name} is missing and was not downloaded. "
                        "On Debian or Ubuntu: apt-get install ${package}")
  endif()
  FetchContent_Declare(${name} URL ${archive} URL_HASH SHA256=${sha256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

find_package(Threads REQUIRED)

# Only its headers are used. Its CMake package reports a wrong version.
find_path(DMLC_INCLUDE_DIR dmlc/logging.h)
add_library(mxpool_dmlc INTERFACE)
if(DMLC_INCLUDE_DIR)
  target_include_directories(mxpool_dmlc SYSTEM INTERFACE ${DMLC_INCLUDE_DIR})
else()
  mxpool_fetch(dmlc libdmlc-dev https://github.com/dmlc/dmlc-core/archive/v0.5.tar.gz
               cd97475ae1ecf561a1cb1129552f9889d52b11b3beb4c56e5345d007d5020ece)
  target_include_directories(mxpool_dmlc SYSTEM INTERFACE ${dmlc_SOURCE_DIR}/include)
endif()
target_compile_definitions(mxpool_dmlc INTERFACE DMLC_LOG_STACK_TRACE=0)

find_package(hwy 1.0 CONFIG QUIET)
if(NOT hwy_FOUND)
  mxpool_fetch(highway libhwy-dev https://github.com/google/highway/archive/refs/tags/1.0.7.tar.gz
               5434488108186c170a5e2fca5e3c9b6ef59a1caa4d520b008a9b8be6b8abe6c5)
  foreach(part CONTRIB EXAMPLES INSTALL TESTS)
    set(HWY_ENABLE_${part} OFF CACHE BOOL "")
  endforeach()
  add_subdirectory(${highway_SOURCE_DIR} highway EXCLUDE_FROM_ALL)
  if(NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endif()

find_package(nlohmann_json 3.9 CONFIG QUIET)
if(NOT nlohmann_json_FOUND)
  mxpool_fetch(json nlohmann-json3-dev https://github.com/nlohmann/json/archive/refs/tags/v3.11.3.tar.gz
               0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
  add_subdirectory(${json_SOURCE_DIR} json EXCLUDE_FROM_ALL)
endif()

# Only its header is used.
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  mxpool_fetch(xxhash libxxhash-dev https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.2.tar.gz
               baee0c6afd4f03165de7a4e67988d16f0f2b257b51d0e3cb91909302a26a79c4)
  set(XXHASH_INCLUDE_DIR ${xxhash_SOURCE_DIR})
endif()

if(MXPOOL_TESTS)
  # Header-only, which needs no library that matches the compiler.
  find_path(BOOST_TEST_INCLUDE_DIR boost/test/included/unit_test.hpp)
  if(NOT BOOST_TEST_INCLUDE_DIR)
    mxpool_fetch(boost libboost-test-dev
                 https://archives.boost.io/release/1.83.0/source/boost_1_83_0.tar.gz
                 c0685b68dd44cc46574cce86c4e17c0f611b15e195be9848dfd0769a0a207628)
    set(BOOST_TEST_INCLUDE_DIR ${boost_SOURCE_DIR})
  endif()
endif()

if(MXPOOL_BENCHMARKS)
  find_package(benchmark CONFIG QUIET)
  if(NOT benchmark_FOUND)
    mxpool_fetch(googlebenchmark libbenchmark-dev
                 https://github.com/google/benchmark/archive/refs/tags/v1.7.1.tar.gz
                 6430e4092653380d9dc4ccb45a1e2dc9259d581f4866dc0759713126056bc1d7)
    set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
    add_subdirectory(${googlebenchmark_SOURCE_DIR} googlebenchmark EXCLUDE_FROM_ALL)
  endif()
endif()
