// The installed interface, through its own headers.
#include "mxpool/mxpool.h"
#include "ops/families/files/array_files.h"
#include "tests/support.h"

namespace mxpool {
namespace {

using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;

BOOST_AUTO_TEST_SUITE(cpp_api)

BOOST_AUTO_TEST_CASE(a_layer_and_its_best_items) {
  const nd::Array data(Floats{1, 2}, {1, 2}, TestContext());
  const nd::Array weight = nd::Array::RowSparse(nd::Array(Floats{5, 1, 1, 1}, {2, 2}),
                                                nd::Array(Integers{3, 0}, {2}), {4, 2});
  const nd::Array scores =
      nd::Invoke("FullyConnected", {data, weight}, {{"num_hidden", "4"}, {"no_bias", "True"}})[0];
  BOOST_TEST((scores.shape() == Integers{1, 4} && scores.context() == TestContext()));
  BOOST_TEST((scores.CopyTo(Context::Cpu()).ToVector<double>() == std::vector<double>{3, 0, 0, 7}));

  const auto best =
      nd::Invoke("topk", {scores}, {{"k", "2"}, {"ret_typ", "both"}, {"dtype", "int32"}});
  BOOST_TEST((best[0].ToVector<float>() == Floats{7, 3}));
  BOOST_TEST((best[1].dtype() == DType::kInt32 && best[1].ToVector<int64_t>() == Integers{3, 0}));
}

BOOST_AUTO_TEST_CASE(typed_functions_promote_and_check_ids) {
  const nd::Array ranks(Integers{0, 1, 3, 40}, {4}, TestContext());
  BOOST_TEST(((ranks < 20).dtype() == DType::kBool));
  BOOST_TEST((nd::Mean(ranks < 20).ToVector<float>() == Floats{0.75}));
  BOOST_TEST(((1 / (ranks + 1)).dtype() == DType::kFloat64));
  BOOST_TEST((nd::FloorDivide(ranks, 2).ToVector<int64_t>() == Integers{0, 0, 1, 20}));
  BOOST_TEST(
      (nd::AsType(ranks * 257, DType::kBfloat16).ToVector<float>() == Floats{0, 256, 772, 10304}));
  BOOST_TEST(Mentions(ErrorOf([&] { nd::Take(ranks, ranks); }), "id 40"));
  BOOST_TEST(
      (nd::Take(ranks, ranks, 0, IdMode::kClip).ToVector<int64_t>() == Integers{0, 1, 40, 40}));
}

BOOST_AUTO_TEST_CASE(a_step_changes_the_weight_and_no_earlier_result) {
  const nd::Array weight = autograd::Variable(nd::Array(Floats{1, -2}, {2}, TestContext()));
  const nd::Array before = weight + 0;
  Optimizer sgd(Method::kSgd, {weight});
  sgd.rates.lr = 0.25;
  BOOST_CHECK_THROW(autograd::Gradients(nd::Square(weight), {weight}), Error);

  const autograd::Recording recording;
  const std::vector<nd::Array> gradients = autograd::Gradients(nd::Square(weight), {weight});
  BOOST_TEST((gradients[0].ToVector<float>() == Floats{2, -4}));
  BOOST_CHECK_THROW(sgd.Step({}), Error);
  sgd.Step(gradients);
  BOOST_TEST((weight.ToVector<float>() == Floats{0.5, -1}));
  BOOST_TEST((before.ToVector<float>() == Floats{1, -2}));
}

BOOST_AUTO_TEST_CASE(an_index_finds_what_a_search_finds) {
  const nd::Array queries(Floats{1, 2}, {1, 2}, TestContext());
  const nd::Array items(Floats{1, 0, 0, 1, 1, 1}, {3, 2}, TestContext());
  search::Index index(items);
  for (const nd::Selected& best : {search::TopK(queries, items, 2), index.TopK(queries, 2)}) {
    BOOST_TEST((best.values.ToVector<float>() == Floats{3, 2}));
    BOOST_TEST((best.indices.ToVector<int64_t>() == Integers{2, 1}));
  }
  BOOST_TEST(index.Add(nd::Array(Floats{5, 5}, {1, 2})) == 3);
  BOOST_TEST((index.TopK(queries, 1).indices.ToVector<int64_t>() == Integers{3}));
  BOOST_CHECK_THROW(index.Add(nd::Array(Floats{5}, {1, 1})), Error);
  index.Remove(nd::Array(Integers{3, 2}, {2}));
  BOOST_TEST((index.TopK(queries, 3).indices.ToVector<int64_t>() == Integers{1, 0, -1}));
  const nd::Array near = search::Within(queries, items, nd::Array(Floats{2}, {1}), {Metric::kL2});
  BOOST_TEST((near.ToVector<float>() == Floats{0, 2, 1}));
}

BOOST_AUTO_TEST_CASE(errors_name_their_cause) {
  const nd::Array one(Floats{1}, {1}, TestContext());
  BOOST_TEST(Mentions(ErrorOf([] { nd::Array(Floats{1}, {2, 3}); }), "shape (2, 3) has 6"));
  BOOST_TEST(
      Mentions(ErrorOf([&] { nd::Invoke("Convolution", {one}); }), "no operator 'Convolution'"));
  const nd::Array huge = nd::Invoke("broadcast_to", {one}, {{"shape", "(1000000000000000,)"}})[0];
  BOOST_CHECK_THROW(huge.ToVector<float>(), OutOfMemory);
  BOOST_CHECK_THROW(huge.CopyTo(TestContext()), OutOfMemory);
  BOOST_TEST(Mentions(ErrorOf([&] { huge.CopyTo(TestContext()); }), "with nd::Slice"));
}

BOOST_AUTO_TEST_CASE(budgets) {
  const Budget restore(TestContext(), kGiB);
  storage::SetBudget(TestContext(), "8 MiB");
  const size_t before = storage::InUse(TestContext());
  const nd::Array held(Floats(1024), {1024}, TestContext());
  BOOST_TEST(storage::Budget(TestContext()) == 8 * kMiB);
  BOOST_TEST(storage::InUse(TestContext()) - before == 4096U);
  BOOST_TEST(storage::PeakCommitted(TestContext()) >= 4096U);
  BOOST_TEST(Mentions(storage::Report(TestContext()), "(1024,) float32"));
}

BOOST_AUTO_TEST_CASE(arrays_without_names_are_numbered) {
  const std::string path = StrCat("/tmp/mxpool-test-", getpid(), ".params");
  WriteParams(path, {{NDArray(ToDevice({4, 2}))}, {}})->Commit();
  const auto loaded = nd::Load(path);
  unlink(path.c_str());
  BOOST_TEST((loaded.at("0").ToVector<int64_t>() == Integers{4, 2}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool
