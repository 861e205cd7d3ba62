// The pools as other libraries' storage.
#include <unistd.h>

#include <atomic>

#include "python_bindings/module/bindings.h"
#include "storage/frameworks/budget.h"
#include "storage/frameworks/client.h"
#include "storage/frameworks/environment.h"
#include "storage/frameworks/gpu_blocks.h"
#include "storage/frameworks/spill_files.h"
#include "storage/frameworks/summary.h"
#include "storage/mxnet/backend.h"

namespace mxpool::python {
namespace {

nb::dict ToDict(const ClientStats& stats) {
  nb::dict fields;
  fields["num_allocs"] = stats.num_allocs;
  fields["num_stale_frees"] = stats.num_stale_frees;
  fields["in_use"] = stats.in_use;
  fields["spilled"] = stats.spilled;
  fields["peak_spilled"] = stats.peak_spilled;
  return fields;
}

PyObject* late_error = nullptr;  // a class, which is never released

std::atomic<bool> is_pending{false};

int RaisePending(void* /*unused*/) {
  is_pending = false;
  PyErr_SetNone(late_error);
  return -1;
}

// For an allocator that has no way to fail: makes the thread raise as soon as it runs Python again.
// Waiting for the GIL could deadlock, so a thread without the GIL can do this only if it is the
// main thread.
bool RaiseAfterwards() {
  if (Py_IsInitialized() == 0) return false;
  if (PyGILState_Check() != 0)
    return PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), late_error) == 1;
  return gettid() == getpid() &&
         (is_pending.exchange(true) || Py_AddPendingCall(RaisePending, nullptr) == 0);
}

// A block on a GPU, for a framework whose allocator is a Python function. The stream must outlive
// it.
class GpuBlock {
 public:
  GpuBlock(const std::string& client, int gpu, size_t bytes, uintptr_t stream)
      : client_(Client::Named(client)),
        blocks_(GpuBlocks::Get(gpu)),
        stream_(PointerTo(stream)),
        data_(blocks_.Allocate(client_, bytes, stream_)) {
    if (stream_ != nullptr) blocks_.RecordStream(data_, stream_);
  }
  GpuBlock(const GpuBlock&) = delete;
  GpuBlock& operator=(const GpuBlock&) = delete;

  ~GpuBlock() {
    try {
      blocks_.Free(client_, data_, stream_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The device is lost, which the next request reports, or the process is ending.
    }
  }

  uintptr_t address() const { return AddressOf(data_); }

 private:
  Client& client_;
  GpuBlocks& blocks_;
  void* stream_;
  void* data_;
};

}  // namespace

void BindFrameworks(nb::module_& module) {
  module.attr("has_cuda") = MxnetBackend::Serves(Context::Gpu());
  module.def("set_client_budget", SetClientBudget, WithoutGil());
  module.def("spill_to", [](const std::filesystem::path& folder) { SpillTo(folder); });
  module.def("start_spill_history", [] { SpillFiles::Get().StartHistory(); });
  module.def("take_spill_history", [] { return SpillFiles::Get().TakeHistory(); });
  module.def("watch_peaks", WatchPeaks);
  module.def("summary", Summary, WithoutGil());
  module.def("client_stats",
             [](const std::string& name) { return ToDict(Client::Named(name).stats()); });
  module.def("take_refusal", [](const std::string& name) {
    const std::string text = Client::Named(name).TakeRefusal();
    return nb::bytes(text.data(), text.size());
  });
  module.def("is_client_block",
             [](uintptr_t address) { return Client::SizeOf(PointerTo(address)) > 0; });
  module.def("hook_that_raises", [](nb::object type) {
    late_error = type.release().ptr();
    return reinterpret_cast<uintptr_t>(&RaiseAfterwards);
  });
  nb::class_<GpuBlock>(module, "GpuBlock")
      .def(nb::init<const std::string&, int, size_t, uintptr_t>())
      .def_prop_ro("address", &GpuBlock::address);

  module.attr("mxnet_versions") = kMxnetVersions;
  module.def("mxnet_is_attached", [] { return MxnetBackend::Get().is_attached(); });
  module.def("mxnet_stats", [] { return ToDict(MxnetBackend::Get().stats()); });
}

}  // namespace mxpool::python
