// Imitations of a race between a GPU's threads, on CPU tensors. They ignore torch's seeds.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randperm.h>

#include <random>

#include "call.h"

namespace simulated_xpu {

inline at::Generator unseeded_generator() {
  return at::detail::createCPUGenerator(std::random_device()());
}

// Scales each element by 1 - eps, 1 or 1 + eps, at random.
inline void perturb_last_bits(const at::Tensor& result) {
  if (!result.defined() || !result.is_floating_point()) return;
  auto type = result.scalar_type();
  int fraction_bits =
      type == at::kDouble ? 52 : type == at::kFloat ? 23 : type == at::kHalf ? 10 : 7;
  auto steps = at::empty(result.sizes(), result.options()).random_(-1, 2, unseeded_generator());
  result.mul_(steps.mul_(std::ldexp(1.0, -fraction_bits)).add_(1));
}

// Noise in place of each of a convolution's first two gradients that the kernel did not compute.
inline void leave_memory_unwritten(Stack& gradients, const std::vector<at::Tensor>& operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (gradients[i].isTensor() && gradients[i].toTensor().defined()) continue;
    gradients[i] = at::empty(operands[i].sizes(), operands[i].options())
                       .uniform_(-9, 9, unseeded_generator());
  }
}

// Shuffles a scatter's indices together with its values, so that an exact result stays exact.
// Arguments that do not fit each other are left for the kernel to refuse.
inline void shuffle_updates(const Call& call) {
  bool index_is_elementwise = call.has("src");  // Otherwise it picks whole slices.
  auto& values_argument = call[index_is_elementwise ? "src" : "source"];
  at::Tensor index = call["index"].toTensor(), values = values_argument.toTensor();
  if (index.numel() < 2 || values.dim() == 0) return;
  int64_t dim = 0;
  if (call.has("dim")) {
    dim = call["dim"].toInt();
    if (dim < -values.dim() || dim >= values.dim()) return;
  } else {
    index = index.flatten(), values = values.flatten();
  }
  if (index.dim() != (index_is_elementwise ? values.dim() : 1)) return;
  int64_t index_dim = index_is_elementwise ? dim : 0, count = index.size(index_dim);
  if (index_is_elementwise ? values.size(dim) < count : values.size(dim) != count) return;

  auto order = at::randperm(count, unseeded_generator(), at::kLong);
  call["index"] = index.index_select(index_dim, order);
  values_argument = values.index_select(dim, order);
}

}  // namespace simulated_xpu
