#define BOOST_TEST_MODULE mxpool
#include <boost/test/included/unit_test.hpp>

#include "tests/support.h"

namespace {

struct RequireBackEnd {
  RequireBackEnd() {
    if (mxpool::TestContext().is_gpu() && mxpool::NumGpus() == 0) {
      const std::string why = mxpool::ErrorOf([] { mxpool::Device::Get(mxpool::TestContext()); });
      // After an exception here, Boost.Test would go on to say that it detected no errors.
      std::cout << "there is no GPU to test: " << why
                << std::endl;  // NOLINT(performance-avoid-endl)
      std::_Exit(1);
    }
  }
};

}  // namespace

BOOST_GLOBAL_FIXTURE(RequireBackEnd);
