// Stands in front of the operators in which PyTorch's wide tensors are born. If a result may be
// wide, the call runs under a dispatch mode, which may return a lazy tensor. Any other call goes
// straight on: a kernel in Python would take 3 us from every addition of every program.
//
// Each function replaces the one of the same name in libtorch_cpu, which is what PyTorch's
// bindings, its composites and C++ extensions call. The declarations here need only give the same
// names.
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "mxpool/c_api.h"

namespace c10 {
class Scalar;
enum class ScalarType : int8_t;
enum class Layout : int8_t;
// Whatever its real size, an optional one fills one register.
struct Device {
  char bytes[7];
};
template <typename T>
struct ArrayRef {
  const int64_t* first;
  size_t size;
};
// Like Tensor, it is passed and returned by its address, since its destructor is not trivial.
struct SymInt {
  ~SymInt() {}    // NOLINT(modernize-use-equals-default)
  int64_t value;  // or a negative number for a symbol
};
}  // namespace c10

namespace at {
struct Tensor {
  ~Tensor() {}  // NOLINT(modernize-use-equals-default)
  const void* impl;
};
}  // namespace at

namespace {

using at::Tensor;
using c10::Scalar;

template <typename Function>
Function* Find(const char* library, const char* name) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* found = loaded != nullptr ? dlsym(loaded, name) : nullptr;
  if (found == nullptr) throw std::runtime_error(std::string("mxpool: PyTorch has no ") + name);
  return reinterpret_cast<Function*>(found);
}

struct Sizes {
  // From the last axis, and 1 beyond the first.
  double operator[](size_t axis) const {
    return axis < rank ? static_cast<double>(first[rank - 1 - axis]) : 1;
  }
  double Product(size_t from = 0) const {
    double product = 1;
    for (size_t axis = from; axis < rank; ++axis) product *= (*this)[axis];
    return product;
  }

  const int64_t* first;
  size_t rank;
};

// A gradient's operator spreads small values over a wide shape.
enum Kind { kOfOperands, kOfGradients, kEye };
// Gives whether it did.
using PushMode = bool(double elements, int kind);

struct Gate {
  Sizes (*sizes_of)(const void* impl);
  std::shared_ptr<void> (*pop_mode)();
  PushMode* push_mode;
  double fewest;  // elements that may be wide, or negative to go by the host's budget
};
std::atomic<const Gate*> gate{nullptr};

using BeforeWrite = void();
std::atomic<BeforeWrite*> before_write{nullptr};
std::atomic<bool> has_marked_storages{false};

// Each of these gives the elements of a result, or more.
using Operands = std::initializer_list<const Tensor*>;

Sizes SizesOf(const Tensor& tensor) { return gate.load()->sizes_of(tensor.impl); }

double OfBroadcast(Operands operands, size_t from = 0) {
  Sizes all[3] = {};
  std::transform(operands.begin(), operands.end(), all,
                 [](const Tensor* each) { return SizesOf(*each); });
  double product = 1;
  for (size_t axis = from; axis < std::max({all[0].rank, all[1].rank, all[2].rank}); ++axis)
    product *= std::max({all[0][axis], all[1][axis], all[2][axis]});
  return product;
}

// A number that stands for a tensor does not survive the way through Python.
double OfTwo(const Tensor& a, const Tensor& b) {
  return SizesOf(a).rank > 0 && SizesOf(b).rank > 0 ? OfBroadcast({&a, &b}) : -1;
}

double OfShape(c10::ArrayRef<c10::SymInt> shape) {
  return Sizes{shape.first, shape.size}.Product();
}

double OfGrid(const c10::SymInt& rows, const c10::SymInt& columns) {
  return static_cast<double>(rows.value) * static_cast<double>(std::max<int64_t>(columns.value, 0));
}

double OfProduct(const Tensor& a, const Tensor& b) { return SizesOf(a).Product(1) * SizesOf(b)[0]; }

double OfPairs(const Tensor& a, const Tensor& b) {
  return OfBroadcast({&a, &b}, 2) * SizesOf(a)[1] * SizesOf(b)[1];
}

double OfLookup(const Tensor& table, int64_t axis, const Tensor& ids) {
  const Sizes sizes = SizesOf(table);
  const double length = sizes[axis < 0 ? -1 - axis : sizes.rank - 1 - axis];
  return sizes.Product() / std::max(length, 1.0) * SizesOf(ids).Product();
}

struct Size {
  double elements;
  Kind kind = kOfOperands;
};

template <typename Measure>
bool PushIfWide(const Gate& own, const Measure& measure) {
  constexpr double kElementsInBudget = 64;  // of 8 bytes, in an eighth of it
  constexpr double kFewElements = 4096;     // they spare most calls the pool's lock
  Size size{};
  try {
    size = measure();
  } catch (const std::exception&) {
    return false;  // its sizes are symbols
  }
  const auto budget = [] { return static_cast<double>(mxpool_get_budget(MXPOOL_HOST)); };
  const bool may_be_wide = own.fewest >= 0 ? size.elements >= own.fewest
                                           : size.elements > kFewElements &&
                                                 size.elements * kElementsInBudget > budget();
  return may_be_wide && own.push_mode(size.elements, size.kind);
}

// Runs the rest of its scope under the mode, if the result may be wide.
class Mode {
 public:
  template <typename Measure>
  explicit Mode(const Measure& measure) : gate_(gate) {
    if (gate_ != nullptr && !PushIfWide(*gate_, measure)) gate_ = nullptr;
  }
  Mode(const Mode&) = delete;
  Mode& operator=(const Mode&) = delete;
  ~Mode() {
    if (gate_ != nullptr) gate_->pop_mode();
  }

 private:
  const Gate* gate_;
};

// A SymInt stays where the caller put it.
template <typename T>
using Passed = std::conditional_t<std::is_same_v<T, c10::SymInt>, T&, T>;

template <typename... Arguments>
auto* Replaced(Tensor (*own)(Arguments...)) {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(own), &found);
  return Find<Tensor(Passed<Arguments>...)>("libtorch_cpu.so", found.dli_sname);
}

using In = const Tensor&;
using Number = const Scalar&;
using Lengths = c10::ArrayRef<c10::SymInt>;
using Type = std::optional<c10::ScalarType>;
using Form = std::optional<c10::Layout>;
using Place = std::optional<c10::Device>;
using Pins = std::optional<bool>;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): PyTorch's names
#define MXPOOL_GATE(name, parameters, arguments, ...)   \
  struct name {                                         \
    MXPOOL_API static Tensor call parameters;           \
  };                                                    \
  Tensor name::call parameters {                        \
    static auto* const replaced = Replaced(call);       \
    const Mode mode([&] { return Size{__VA_ARGS__}; }); \
    return replaced arguments;                          \
  }
#define MXPOOL_BINARY(name) MXPOOL_GATE(name, (In a, In b), (a, b), OfTwo(a, b))
#define MXPOOL_WITH_NUMBER(name) MXPOOL_GATE(name, (In a, In b, Number x), (a, b, x), OfTwo(a, b))

namespace at::_ops {  // NOLINT(bugprone-reserved-identifier)

// clang-format off
MXPOOL_GATE(mm, (In a, In b), (a, b), OfProduct(a, b))
MXPOOL_GATE(bmm, (In a, In b), (a, b), OfProduct(a, b))
MXPOOL_GATE(addmm, (In c, In a, In b, Number x, Number y), (c, a, b, x, y), OfProduct(a, b))
MXPOOL_GATE(baddbmm, (In c, In a, In b, Number x, Number y), (c, a, b, x, y), OfProduct(a, b))
MXPOOL_GATE(_euclidean_dist, (In a, In b), (a, b), OfPairs(a, b))
MXPOOL_GATE(_cdist_forward, (In a, In b, double p, std::optional<int64_t> way), (a, b, p, way),
            OfPairs(a, b))
MXPOOL_GATE(embedding, (In table, In ids, c10::SymInt padding, bool scales, bool is_sparse),
            (table, ids, padding, scales, is_sparse), OfLookup(table, 0, ids))
MXPOOL_GATE(index_select, (In table, int64_t axis, In ids), (table, axis, ids),
            OfLookup(table, axis, ids))
MXPOOL_GATE(expand, (In a, Lengths shape, bool is_implicit), (a, shape, is_implicit), OfShape(shape), kOfGradients)
MXPOOL_GATE(zeros, (Lengths shape, Type type, Form form, Place place, Pins pins),
            (shape, type, form, place, pins), OfShape(shape), kOfGradients)
MXPOOL_GATE(new_zeros, (In a, Lengths shape, Type type, Form form, Place place, Pins pins),
            (a, shape, type, form, place, pins), OfShape(shape), kOfGradients)
MXPOOL_GATE(eye, (c10::SymInt n, Type type, Form form, Place place, Pins pins),
            (n, type, form, place, pins), OfGrid(n, n), kEye)
MXPOOL_GATE(eye_m, (c10::SymInt n, c10::SymInt m, Type type, Form form, Place place, Pins pins),
            (n, m, type, form, place, pins), OfGrid(n, m), kEye)
MXPOOL_GATE(one_hot, (In ids, int64_t classes), (ids, classes),
            SizesOf(ids).Product() * static_cast<double>(classes))
MXPOOL_GATE(repeat, (In a, Lengths times), (a, times), SizesOf(a).Product() * OfShape(times))
MXPOOL_GATE(where_self, (In a, In b, In c), (a, b, c), OfBroadcast({&a, &b, &c}))
MXPOOL_WITH_NUMBER(add_Tensor) MXPOOL_WITH_NUMBER(sub_Tensor) MXPOOL_WITH_NUMBER(masked_fill_Scalar)
MXPOOL_BINARY(mul_Tensor) MXPOOL_BINARY(div_Tensor) MXPOOL_BINARY(pow_Tensor_Tensor)
MXPOOL_BINARY(remainder_Tensor) MXPOOL_BINARY(floor_divide)
MXPOOL_BINARY(maximum) MXPOOL_BINARY(minimum)
MXPOOL_BINARY(atan2) MXPOOL_BINARY(hypot) MXPOOL_BINARY(logaddexp)
MXPOOL_BINARY(eq_Tensor) MXPOOL_BINARY(ne_Tensor) MXPOOL_BINARY(lt_Tensor)
MXPOOL_BINARY(le_Tensor) MXPOOL_BINARY(gt_Tensor) MXPOOL_BINARY(ge_Tensor)
MXPOOL_BINARY(logical_and) MXPOOL_BINARY(logical_or) MXPOOL_BINARY(logical_xor)
MXPOOL_BINARY(bitwise_and_Tensor) MXPOOL_BINARY(bitwise_or_Tensor) MXPOOL_BINARY(bitwise_xor_Tensor)
// clang-format on

}  // namespace at::_ops
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

// PyTorch calls this just before it gives out a writable pointer to a storage that was marked for
// the warning. That makes it the one place that every write passes, whichever operator makes it.
namespace c10 {
MXPOOL_API void warnDeprecatedDataPtr() {  // NOLINT(readability-identifier-naming)
  if (!has_marked_storages) return Find<void()>("libc10.so", "_ZN3c1021warnDeprecatedDataPtrEv")();
  if (BeforeWrite* call = before_write; call != nullptr) call();
}
}  // namespace c10

// Null stops the calls.
extern "C" MXPOOL_API void mxpool_torch_call_before_write(BeforeWrite* call) {
  has_marked_storages = true;
  before_write = call;
}

// Null closes the gate. Returns 0, or -1 if this PyTorch lacks what the gate needs.
extern "C" MXPOOL_API int mxpool_torch_open_gate(PushMode* push_mode, double fewest) {
  try {
    gate = push_mode == nullptr
               ? nullptr
               : new Gate{
                     Find<Sizes(const void*)>("libc10.so", "_ZNK3c1010TensorImpl12sizes_customEv"),
                     Find<std::shared_ptr<void>()>(
                         "libc10.so", "_ZN3c104impl20TorchDispatchModeTLS9pop_stackEv"),
                     push_mode, fewest};
    return 0;
  } catch (const std::exception&) {
    return -1;
  }
}
