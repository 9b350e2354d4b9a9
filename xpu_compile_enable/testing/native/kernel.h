// An XPU kernel: the operator's CPU kernel, with the faults of a GPU's added.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>

#include <random>

#include "device.h"
#include "twins.h"

namespace simulated_xpu {

using Stack = torch::jit::Stack;

struct Traits {
  bool sparse = false;
  bool shares_cpu_code = false;  // The CPU kernel reads no data itself: it takes xpu tensors.
  bool mixes_devices = false;    // CPU tensors are welcome among the arguments.
  bool widens = false;           // Where the CPU lacks a 16-bit kernel, compute in float32.
  bool atomic = false;           // The first result varies in its last bits.
  std::string alert;             // The kernel's name in the determinism error; empty for none.
};

// Replaces each defined tensor in `value`, which may be a list, by `convert(tensor)`.
template <class Convert>
void map_tensors(c10::IValue& value, const Convert& convert) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = convert(value.toTensor());
  } else if (value.isList()) {
    auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      map_tensors(item, convert);
      list.set(i, std::move(item));
    }
    value = std::move(list);
  }
}

class Kernel final : public c10::OperatorKernel {
 public:
  explicit Kernel(Traits traits) : traits_(std::move(traits)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) const {
    if (traits_.shares_cpu_code) return call_cpu_kernel(op, *stack);

    auto values = torch::jit::pop(*stack, op.schema().arguments().size());
    bool atomic = traits_.atomic && !is_unreduced_loss(op.schema(), values);
    if (atomic && !traits_.alert.empty()) at::globalContext().alertNotDeterministic(traits_.alert);

    atomic = atomic && !keeps_size(op.schema(), values);

    // What the CPU kernel calls in turn is no business of a surrounding torch.autocast("cpu").
    c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    Twins twins;
    move_to_cpu(op.schema(), values, twins);
    compute(op, values);
    if (atomic) perturb(values.front().toTensor());
    twins.write_back();
    for (auto& result : values) {
      map_tensors(result, [&](const at::Tensor& tensor) { return twins.to_xpu(tensor); });
      stack->push_back(std::move(result));
    }
  }

 private:
  // Straight to the backend, so that kernels on the keys above see this call once, as an xpu call.
  void call_cpu_kernel(const c10::OperatorHandle& op, Stack& stack) const {
    auto key = traits_.sparse ? c10::DispatchKey::SparseCPU : c10::DispatchKey::CPU;
    op.redispatchBoxed(c10::DispatchKeySet(key), &stack);
  }

  // With reduction="none" a loss sums nothing, so it needs no atomics.
  static bool is_unreduced_loss(const c10::FunctionSchema& schema, const Stack& arguments) {
    auto index = schema.argumentIndexWithName("reduction");
    return index && arguments[*index].toInt() == at::Reduction::None;
  }

  // The backward of resizing to the same size is a copy.
  static bool keeps_size(const c10::FunctionSchema& schema, const Stack& arguments) {
    auto index = schema.argumentIndexWithName("input_size");
    return index && arguments[0].toTensor().sizes().equals(arguments[*index].toIntVector());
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
        bool written = parameter.alias_info() && parameter.alias_info()->isWrite();
        bool cpu_is_ok = traits_.mixes_devices || (value.isList() && parameter.name() == "indices");
        map_tensors(value, [&](const at::Tensor& tensor) {
          TORCH_CHECK(tensor.is_xpu() || cpu_is_ok || (tensor.dim() == 0 && !written),
                      "Expected all tensors to be on the same device, but found at least two ",
                      "devices, xpu:0 and ", tensor.device(), "! (when checking argument ",
                      parameter.name(), " of ", schema.name(), ")");
          return twins.to_cpu(tensor, written);
        });
      }
    }
  }

  void compute(const c10::OperatorHandle& op, Stack& values) const {
    auto narrow = traits_.widens && !op.schema().is_mutable() ? narrow_type(values) : std::nullopt;
    if (!narrow) return call_cpu_kernel(op, values);
    Stack arguments = values;
    try {
      call_cpu_kernel(op, values);
    } catch (const std::exception& error) {
      auto missing = c10::str("not implemented for '", *narrow, "'");
      if (std::string_view(error.what()).find(missing) == std::string_view::npos) throw;
      values = std::move(arguments);
      cast(values, *narrow, at::kFloat);
      call_cpu_kernel(op, values);
      cast(values, at::kFloat, *narrow);
    }
  }

  static std::optional<at::ScalarType> narrow_type(const Stack& values) {
    for (const auto& value : values) {
      if (!value.isTensor() || !value.toTensor().defined()) continue;
      auto type = value.toTensor().scalar_type();
      if (type == at::kHalf || type == at::kBFloat16) return type;
    }
    return std::nullopt;
  }

  static void cast(Stack& values, at::ScalarType from, at::ScalarType to) {
    for (auto& value : values) {
      map_tensors(value, [&](const at::Tensor& t) {
        return t.scalar_type() == from ? t.to(to) : t;
      });
    }
  }

  // Scales each element by 1 - eps, 1 or 1 + eps, at random. No seed of torch's has a say.
  static void perturb(const at::Tensor& result) {
    if (!result.defined() || !result.is_floating_point()) return;
    auto type = result.scalar_type();
    int fraction_bits =
        type == at::kDouble ? 52 : type == at::kFloat ? 23 : type == at::kHalf ? 10 : 7;
    auto generator = at::detail::createCPUGenerator(std::random_device()());
    auto steps = at::empty(result.sizes(), result.options()).random_(-1, 2, generator);
    result.mul_(steps.mul_(std::ldexp(1.0, -fraction_bits)).add_(1));
  }

  Traits traits_;
};

}  // namespace simulated_xpu
