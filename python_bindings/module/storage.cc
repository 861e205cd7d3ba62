#include <nanobind/ndarray.h>

#include "ops/engine/plan/planner.h"
#include "python_bindings/module/bindings.h"
#include "storage/base/byte_size.h"
#include "storage/device/build_info.h"
#include "storage/device/host/threads.h"
#include "storage/pool/registry.h"
#include "storage/pool/replay.h"
#include "storage/pool/report.h"

namespace mxpool::python {
namespace {

nb::dict Stats(Context context) {
  const PoolStats stats = [&] {
    const ReleaseGil release;
    return Pool::Get(context).stats();
  }();
  nb::dict fields;
  fields["budget"] = stats.budget;
  fields["in_use"] = stats.in_use;
  fields["committed"] = stats.committed;
  fields["cached"] = stats.cached;
  fields["peak_in_use"] = stats.peak_in_use;
  fields["peak_committed"] = stats.peak_committed;
  fields["num_allocs"] = stats.num_allocs;
  fields["num_frees"] = stats.num_frees;
  fields["num_refusals"] = stats.num_refusals;
  fields["num_bad_frees"] = stats.num_bad_frees;
  fields["num_page_calls"] = stats.num_page_calls;
  fields["bytes_to_device"] = stats.bytes_to_device;
  fields["bytes_to_host"] = stats.bytes_to_host;
  fields["bytes_copied_on_write"] = stats.bytes_copied_on_write;
  return fields;
}

void BindDevices(nb::module_& module) {
  Bind(module, "num_gpus", NumGpus);
  Bind(module, "wait_all", WaitAll);
  module.def("num_threads", NumThreads);
  module.def("set_num_threads", SetNumThreads);
  module.def("build_info", BuildInfo);
  module.def("vector_targets", VectorTargets, nb::arg("with_variants") = false);
  module.def("use_vector_target", UseVectorTarget);  // for the tests
  module.def("arithmetic_done", ArithmeticDone);     // for the tests
  Bind(module, "budget_origin", [](Context context) { return Pool::Get(context).budget_origin(); });
  Bind(module, "device_name", [](Context context) { return Device::Get(context).name(); });
  Bind(module, "memory_info", [](Context context) {
    const MemoryInfo memory = Device::Get(context).memory();
    return std::pair(memory.free, memory.total);
  });
}

void BindPools(nb::module_& module) {
  module.def("parse_size",
             [](const std::string& text, size_t whole) { return ParseByteSize(text, whole); });
  module.def("format_size", FormatBytes);
  module.def("stats", Stats);
  Bind(module, "set_budget",
       [](Context context, size_t bytes) { Pool::Get(context).SetBudget(bytes); });
  Bind(module, "reset_peak", [](Context context) { Pool::Get(context).ResetPeak(); });
  module.def("plan_refusals", [](Context context, uint64_t granted, uint64_t refused) {
    Pool::Get(context).PlanRefusals(granted, refused);
  });
  Bind(module, "empty_cache", [](Context context) { Pool::Get(context).EmptyCache(); });
  Bind(module, "report", [](Context context) { return Pool::Get(context).Report(); });
}

// A row for each step, with the fields of TraceStep.
using StepRows = nb::ndarray<const int64_t, nb::shape<-1, 3>, nb::device::cpu>;

std::vector<TraceStep> ToSteps(const StepRows& rows) {
  std::vector<TraceStep> steps(rows.shape(0));
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i] = {rows(i, 0) != 0, static_cast<size_t>(rows(i, 1)), static_cast<size_t>(rows(i, 2))};
  }
  return steps;
}

void BindTraces(nb::module_& module) {
  nb::class_<Recording>(module, "Recording")
      .def(nb::init<const std::filesystem::path&>())
      .def("finish", &Recording::Finish, WithoutGil());

  nb::class_<ReplayResult>(module, "ReplayResult")
      .def_ro("steps_done", &ReplayResult::steps_done)
      .def_ro("peak_in_use", &ReplayResult::peak_in_use)
      .def_ro("in_use", &ReplayResult::in_use)
      .def_ro("committed", &ReplayResult::committed);

  Bind(module, "replay",
       [](const StepRows& steps, size_t budget, size_t page_size, bool keep_history) {
         return Replay(ToSteps(steps), budget, page_size, keep_history);
       });
  Bind(module, "smallest_budget", [](const StepRows& steps, size_t page_size) {
    return SmallestBudget(ToSteps(steps), page_size);
  });
}

}  // namespace

void BindStorage(nb::module_& module) {
  SetAudience(Audience::kPython);
  module.def("advise_options", [](bool is_command) {
    SetAudience(is_command ? Audience::kCommand : Audience::kPython);
  });
  BindDevices(module);
  BindPools(module);
  BindTraces(module);
}

}  // namespace mxpool::python
