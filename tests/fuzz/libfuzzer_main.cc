// MXPOOL_FUZZ_TARGET names the parser. `./run fuzz` runs each in turn.
#include "storage/base/text.h"
#include "storage/pool/pool.h"
#include "tests/fuzz/parsers.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const mxpool::fuzz::Parser parser = [] {
    mxpool::Pool::Get(mxpool::Context::Cpu()).SetBudget(64 * mxpool::kMiB);
    return mxpool::fuzz::Parsers().at(mxpool::Environment("MXPOOL_FUZZ_TARGET").value());
  }();
  mxpool::fuzz::Accepts(parser, {data, size});
  return 0;
}
