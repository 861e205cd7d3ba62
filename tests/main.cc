#define BOOST_TEST_MODULE mxpool
#include <boost/test/included/unit_test.hpp>

#include "tests/support.h"

namespace {

struct RequireBackEnd {
  RequireBackEnd() {
    if (mxpool::TestContext().is_gpu() && mxpool::NumGpus() == 0) {
      const std::string why = mxpool::ErrorOf([] { mxpool::Device::Get(mxpool::TestContext()); });
      throw std::runtime_error("there is no GPU to test. " + why);
    }
  }
};

}  // namespace

BOOST_GLOBAL_FIXTURE(RequireBackEnd);
