// Random generators for the device "xpu". Each draws its numbers from a CPU generator of its own.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Generator.h>

#include "memory.h"

namespace simulated_xpu {

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(at::Generator host = at::detail::createCPUGenerator())
      : GeneratorImpl(kXpu, c10::DispatchKeySet(c10::DispatchKey::XPU)), host_(std::move(host)) {}

  const at::Generator& host() const { return host_; }

  void set_current_seed(uint64_t seed) override { impl().set_current_seed(seed); }
  uint64_t current_seed() const override { return impl().current_seed(); }
  uint64_t seed() override { return impl().seed(); }
  void set_offset(uint64_t) override { get_offset(); }
  uint64_t get_offset() const override {
    TORCH_CHECK_NOT_IMPLEMENTED(
        false, "The simulated XPU's generators have no offset. This is a limit of the simulator.");
  }
  void set_state(const c10::TensorImpl& state) override { impl().set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return impl().get_state(); }

 private:
  c10::GeneratorImpl& impl() const { return *host_.unsafeGetGeneratorImpl(); }
  Generator* clone_impl() const override { return new Generator(host_.clone()); }

  at::Generator host_;
};

inline const at::Generator& default_generator() {
  static const auto* generator = new at::Generator(at::make_generator<Generator>());
  return *generator;
}

}  // namespace simulated_xpu
