// The conditions that the facts in intel.py name. They are C++ so that no kernel needs the GIL.
// They run before the kernel has checked its arguments, and so must accept bad ones.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Reduction.h>
#include <c10/util/accumulate.h>

#include <map>

#include "call.h"

namespace simulated_xpu {

using Condition = bool (*)(const Call&);

inline std::string reduction(const Call& call) {
  return call.has("reduce") ? call["reduce"].toStringRef() : "sum";
}

// torch returns before it reaches the device's kernel when there is nothing to scatter.
inline bool scatters(const Call& call) { return call["index"].toTensor().numel() > 0; }

inline bool scatters_integers(const Call& call) {
  return scatters(call) && at::isIntegralType(call.first().scalar_type(), /*includeBool=*/true);
}

inline bool is_weighted(const Call& call) {
  const auto& weights = call[call.has("weights") ? "weights" : "weight"];
  return weights.isTensor() && weights.toTensor().defined();
}

inline bool picks_few_of_a_long_slice(const Call& call) {
  if (call.first().dim() == 0) return false;
  auto k = call["k"].toInt(), length = call.first().size(call["dim"].toInt());
  if (length < 4096 || k > 256) return false;
  auto slices = call.first().numel() / length;
  return k > 8 || slices < 320;  // The threshold depends on the GPU. This is an Arc B580's.
}

// Fewer rows than an Arc B580 has work-groups, and longer ones than a group covers.
inline bool has_few_long_rows(const Call& call) {
  auto width = c10::multiply_integers(call["normalized_shape"].toIntVector());
  return width > 1024 && call.first().numel() < 40 * width;
}

inline bool volume_divides_unevenly(const Call& call) {
  const auto &pooled = call.first(), &volume = call["self"].toTensor();
  if (pooled.dim() < 3 || volume.dim() < 3 || pooled.numel() == 0) return false;
  for (int axis : {-3, -2, -1}) {
    if (volume.size(axis) % pooled.size(axis) != 0) return true;
  }
  return false;
}

inline bool windows_overlap(const Call& call) {
  auto size = call["kernel_size"].toIntVector(), stride = call["stride"].toIntVector();
  auto dilation = call.has("dilation") ? call["dilation"].toIntVector() : std::vector<int64_t>{1};
  if (size.empty() || dilation.empty()) return false;
  if (stride.empty()) stride = size;
  for (size_t axis = 0; axis < 3; ++axis) {
    auto of = [&](const auto& values) { return values[axis % values.size()]; };
    if (of(stride) <= (of(size) - 1) * of(dilation)) return true;
  }
  return false;
}

inline Condition condition_named(const std::string& name) {
  static const std::map<std::string, Condition> conditions = {
      {"ALWAYS", [](const Call&) { return true; }},
      {"BAG_MAXIMUM", [](const Call& call) { return call["mode"].toInt() == 2; }},
      {"DETERMINISM_IS_OFF",
       [](const Call&) { return !at::globalContext().deterministicAlgorithms(); }},
      {"FEW_LONG_ROWS", has_few_long_rows},
      {"FEW_OF_A_LONG_SLICE", picks_few_of_a_long_slice},
      {"FLOATING_POINT", [](const Call& call) { return call.first().is_floating_point(); }},
      {"INTEGER_MEAN",
       [](const Call& call) { return scatters_integers(call) && reduction(call) == "mean"; }},
      {"INTEGER_SUM",
       [](const Call& call) {
         return scatters_integers(call) && (reduction(call) == "sum" || reduction(call) == "add");
       }},
      {"LOSS_IS_REDUCED",
       [](const Call& call) { return call["reduction"].toInt() != at::Reduction::None; }},
      {"NOT_EMPTY", [](const Call& call) { return call.first().numel() > 0; }},
      {"OVERWRITES", [](const Call& call) { return !call["accumulate"].toBool(); }},
      {"POOLS_TO_SEVERAL_PIXELS",
       [](const Call& call) { return call.first().size(-2) * call.first().size(-1) != 1; }},
      {"PRODUCT",
       [](const Call& call) {
         return scatters(call) && (reduction(call) == "prod" || reduction(call) == "multiply");
       }},
      {"SIZE_CHANGES",
       [](const Call& call) {
         return !call.first().sizes().equals(call["input_size"].toIntVector());
       }},
      {"VOLUME_DIVIDES_UNEVENLY", volume_divides_unevenly},
      {"WEIGHTED", is_weighted},
      {"WINDOWS_OVERLAP", windows_overlap},
  };
  TORCH_CHECK(conditions.count(name), "The simulated XPU has no condition called ", name);
  return conditions.at(name);
}

}  // namespace simulated_xpu
