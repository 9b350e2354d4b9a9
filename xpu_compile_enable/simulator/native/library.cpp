// The simulator's controls, as torch.ops._simulated_xpu. Loading the library changes nothing else.
#include <torch/library.h>

#include "device.h"
#include "registry.h"

namespace simulated_xpu {

TORCH_LIBRARY(_simulated_xpu, m) {
  m.def("register_device_guard", &register_device_guard);
  m.def("device_was_counted", []() -> bool { return DeviceGuard::was_counted; });
  m.def("become_the_accelerator", &become_the_accelerator);
  m.def("default_generator", []() -> at::Generator { return default_generator(); });
  m.def("current_stream", []() -> int64_t { return DeviceGuard::current_stream; });
  m.def("set_current_stream", [](int64_t id) { DeviceGuard::current_stream = id; });
  m.def("memory_usage", [] { return Usage::get().read(); });
  m.def("reset_peak_memory", [] { Usage::get().reset_peak(); });
  m.def("reset_memory_totals", [] { Usage::get().reset_totals(); });
  m.def("add_fallback", [] { Registry::get().add_fallback(); });
  m.def(
      "add_kernel(str name, str[][] faults, *, bool lazy, bool sparse, bool shares_cpu_code, "
      "bool mixes_devices, bool widens) -> ()",
      [](std::string name, std::vector<std::vector<std::string>> faults, bool lazy, bool sparse,
         bool shares_cpu_code, bool mixes_devices, bool widens) {
        Traits traits{sparse, shares_cpu_code, mixes_devices, widens};
        for (const auto& row : faults) {
          traits.faults.push_back(
              {condition_named(row.at(0)), row.at(1), row.at(2), condition_named(row.at(3))});
        }
        lazy ? Registry::get().add_lazily(name, traits) : Registry::get().add(name, traits);
      });
}

}  // namespace simulated_xpu
