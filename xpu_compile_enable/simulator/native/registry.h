// Puts kernels on the dispatcher, now or lazily, and handles the operators that have none.
#pragma once

#include <torch/library.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "kernel.h"

namespace simulated_xpu {

class Registry {
 public:
  // Never destroyed, since destroying a library takes its kernels off the dispatcher.
  static Registry& get() {
    static auto* registry = new Registry();
    return *registry;
  }

  void add(const std::string& name, const Traits& traits) {
    auto key = traits.sparse ? c10::DispatchKey::SparseXPU : c10::DispatchKey::XPU;
    auto kernel = torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(traits));
    library(name.substr(0, name.find("::")), key).impl(name.c_str(), std::move(kernel));
  }

  void add_lazily(const std::string& name, const Traits& traits) { lazy_.emplace(name, traits); }

  void add_fallback() {
    library("_", c10::DispatchKey::XPU)
        .fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
    using Key = c10::DispatchKey;
    for (auto key : {Key::SparseCsrXPU, Key::QuantizedXPU, Key::NestedTensorXPU}) {
      library("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<&refuse_layout>());
    }
  }

 private:
  torch::Library& library(const std::string& name_space, c10::DispatchKey key) {
    return libraries_
        .try_emplace({name_space, key}, torch::Library::IMPL, name_space, key, __FILE__, __LINE__)
        .first->second;
  }

  static void refuse_layout(const c10::OperatorHandle&, Stack*) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, kUnsimulatedLayout);
  }

  static void fallback(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    auto& self = get();
    std::call_once(self.lazy_added_, [&] {
      for (const auto& [name, traits] : self.lazy_) self.add(name, traits);
    });
    auto lazy = self.lazy_.find(c10::toString(op.operator_name()));
    if (lazy != self.lazy_.end()) return Kernel(lazy->second)(op, keys, stack);

    TORCH_CHECK(
        op.operator_name().getNamespace() != "c10d",
        "The simulated XPU cannot communicate between ranks. This is a limit of the simulator: "
        "start one process, or keep the tensors on the CPU and use gloo.");
    // Every operator that we know Intel to lack has a CPU kernel or lies outside aten. So if any
    // other operator gets here, the simulator is what lacks it.
    TORCH_CHECK_NOT_IMPLEMENTED(
        op.operator_name().getNamespace() != "aten" ||
            op.hasKernelForDispatchKey(c10::DispatchKey::CPU),
        "The simulated XPU cannot run '", op.operator_name(), "', which has no CPU kernel. This "
        "is a limit of the simulator: an Intel GPU may have the operator.");
    const char* allow_cpu = std::getenv("PYTORCH_ENABLE_XPU_FALLBACK");
    TORCH_CHECK_NOT_IMPLEMENTED(
        allow_cpu && std::atoi(allow_cpu) != 0, "The operator '", op.operator_name(),
        "' is not currently implemented for the XPU device. Set the environment variable "
        "`PYTORCH_ENABLE_XPU_FALLBACK=1` to run it on the CPU instead.");
    Kernel(Traits{})(op, keys, stack);
  }

  std::map<std::pair<std::string, c10::DispatchKey>, torch::Library> libraries_;
  std::map<std::string, Traits> lazy_;
  std::once_flag lazy_added_;
};

}  // namespace simulated_xpu
