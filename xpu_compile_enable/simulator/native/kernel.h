// A simulated XPU kernel: the operator's CPU kernel, with the faults of Intel's kernel added.
#pragma once

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "conditions.h"
#include "device.h"
#include "races.h"
#include "twins.h"
#include "widening.h"

namespace simulated_xpu {

// A row of FAULTS in intel.py.
struct Fault {
  Condition when;
  std::string alert, race;
  Condition races_when;
};

struct Traits {
  bool sparse = false;
  bool shares_cpu_code = false;  // The CPU kernel reads no data, so it may get xpu tensors.
  bool mixes_devices = false;    // The arguments may include CPU tensors.
  bool widens = false;           // Where the CPU lacks a kernel for a type, use a wider one.
  std::vector<Fault> faults;
};

class Kernel final : public c10::OperatorKernel {
 public:
  explicit Kernel(Traits traits) : traits_(std::move(traits)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) const {
    if (traits_.shares_cpu_code) return call_cpu_kernel(op, *stack);

    auto values = torch::jit::pop(*stack, op.schema().arguments().size());
    Call call{op.schema(), values};
    auto race = meet_faults(call);

    // A surrounding torch.autocast("cpu") must not affect the operators that the CPU kernel calls.
    c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    Twins twins;
    move_to_cpu(op.schema(), values, twins);
    if (race == "ORDER") shuffle_updates(call);
    std::vector<at::Tensor> operands;
    if (race == "LEFTOVER") operands = {call["input"].toTensor(), call["weight"].toTensor()};
    compute(op, values);
    leave_memory_unwritten(values, operands);
    if (race == "LAST_BITS") perturb_last_bits(values.front().toTensor());
    twins.write_back();
    for (auto& result : values) {
      map_tensors(result, [&](const at::Tensor& tensor) { return twins.to_xpu(tensor); });
      stack->push_back(std::move(result));
    }
  }

 private:
  // Skips the higher dispatch keys, whose kernels have already seen this call as an xpu call.
  void call_cpu_kernel(const c10::OperatorHandle& op, Stack& stack) const {
    auto key = traits_.sparse ? c10::DispatchKey::SparseCPU : c10::DispatchKey::CPU;
    op.redispatchBoxed(c10::DispatchKeySet(key), &stack);
  }

  // Raises the alert of each fault that applies to this call, and returns the race to imitate.
  std::string meet_faults(const Call& call) const {
    std::string race = "NONE";
    for (const auto& fault : traits_.faults) {
      if (!fault.when(call)) continue;
      if (!fault.alert.empty()) at::globalContext().alertNotDeterministic(fault.alert);
      if (fault.race != "NONE" && fault.races_when(call)) race = fault.race;
    }
    return race;
  }

  void move_to_cpu(const c10::FunctionSchema& schema, Stack& arguments, Twins& twins) const {
    for (size_t i = 0; i < arguments.size(); ++i) {
      auto& value = arguments[i];
      const auto& parameter = schema.arguments()[i];
      if (value.isDevice() && value.toDevice().is_xpu()) {
        check_index(value.toDevice());
        value = kCpu;
      } else if (value.isStorage() && value.toStorage().device().is_xpu()) {
        value = twins.to_cpu(value.toStorage());
      } else if (parameter.name() == "generator") {
        auto generator = value.isNone() ? default_generator() : value.toGenerator();
        TORCH_CHECK(generator.device().is_xpu(), "Expected a 'xpu' device type for generator but ",
                    "found '", generator.device().type(), "'");
        value = generator.get<Generator>()->host();
      } else {
        bool written = is_written(parameter);
        bool cpu_is_ok = traits_.mixes_devices || (value.isList() && parameter.name() == "indices");
        map_tensors(value, [&](const at::Tensor& tensor) {
          TORCH_CHECK(tensor.is_xpu() || cpu_is_ok || (tensor.dim() == 0 && !written),
                      "Expected all tensors to be on the same device, but found at least two ",
                      "devices, xpu:0 and ", tensor.device(), "! (when checking argument ",
                      parameter.name(), " of ", schema.name(), ")");
          TORCH_CHECK(!tensor.is_xpu() || has_its_memory(tensor) || needs_no_memory(schema.name()),
                      "The storage of argument ", parameter.name(), " of ", schema.name(),
                      " was freed or shrunk. The simulated XPU stops here; a GPU would touch ",
                      "other memory.");
          return twins.to_cpu(tensor, written);
        });
      }
    }
  }

  // Code that saves memory shrinks a storage, and must grow it again before the tensor is used.
  static bool has_its_memory(const at::Tensor& tensor) {
    if (!tensor.has_storage() || tensor.is_nested() || tensor._is_zerotensor()) return true;
    return tensor.storage().nbytes() >=
        at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                         tensor.storage_offset());
  }

  static bool needs_no_memory(const std::string& name) {
    return name == "aten::set_" || name == "aten::resize_" || name == "aten::is_set_to";
  }

  void compute(const c10::OperatorHandle& op, Stack& values) const {
    if (!traits_.widens) return call_cpu_kernel(op, values);
    Stack arguments = values;
    try {
      call_cpu_kernel(op, values);
    } catch (std::exception& error) {
      Call call{op.schema(), arguments};
      auto widening = Widening::to_cure(error, call);
      if (!widening) {
        blame_the_simulator_for_a_type(error);
        throw;
      }
      widening->widen(call);
      call_cpu_kernel(op, arguments);
      widening->narrow(arguments);
      values = std::move(arguments);
    }
  }

  static void blame_the_simulator_for_a_type(std::exception& error) {
    auto* from_torch = dynamic_cast<c10::Error*>(&error);
    if (from_torch && from_torch->msg().find("not implemented for '") != std::string::npos) {
      from_torch->add_context("the simulated XPU has the CPU's types; an Intel GPU may have more");
    }
  }

  Traits traits_;
};

}  // namespace simulated_xpu
