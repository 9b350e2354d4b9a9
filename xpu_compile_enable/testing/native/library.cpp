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
  m.def("add_fallback", [] { Registry::get().add_fallback(); });
  m.def(
      "add_kernel(str name, *, bool lazy=False, bool sparse=False, bool shares_cpu_code=False, "
      "bool mixes_devices=False, bool widens=False, bool atomic=False, str alert='') -> ()",
      [](std::string name, bool lazy, bool sparse, bool shares_cpu_code, bool mixes_devices,
         bool widens, bool atomic, std::string alert) {
        Traits traits{sparse, shares_cpu_code, mixes_devices, widens, atomic, std::move(alert)};
        lazy ? Registry::get().add_lazily(name, traits) : Registry::get().add(name, traits);
      });
}

}  // namespace simulated_xpu
