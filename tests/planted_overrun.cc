// A fault on purpose. It passes unless a checker knows the bounds of the pool's blocks, so
// gpu-check and CTest both require a report of it.
#include "ops/families/elementwise/arange_kernel.h"
#include "storage/device/for_each.h"
#include "tests/support.h"

namespace mxpool {

BOOST_AUTO_TEST_CASE(planted_overrun, *boost::unit_test::disabled()) {
  Stream& stream = ComputeStream(TestContext());
  {
    const DenseArray ten(TestContext(), Shape{10}, DType::kInt64, "a test");
    ForEach(stream, 11, WriteIndices{ten.data_as<int64_t>(), Axis::Whole(11)});
  }
  BOOST_TEST(ErrorOf([&] { stream.Synchronize(); }) == "");
}

}  // namespace mxpool
