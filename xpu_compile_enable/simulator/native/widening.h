// Runs a CPU kernel in a wider type, for the types that only a GPU's kernel takes.
#pragma once

#include <ATen/core/Tensor.h>

#include "call.h"

namespace simulated_xpu {

class Widening {
 public:
  // The widening that may avoid `error`, which the CPU kernel raised for `call`, if there is one.
  static std::optional<Widening> to_cure(const std::exception& error, const Call& call) {
    auto lacks = [&](at::ScalarType type) {
      auto text = c10::str("not implemented for '", type, "'");
      return std::string_view(error.what()).find(text) != std::string_view::npos;
    };
    for (auto type : {at::kHalf, at::kBFloat16}) {
      if (lacks(type)) return Widening(type, at::kFloat);
    }
    if (call.schema.name() == "aten::histc" && lacks(call.first().scalar_type())) {
      return Widening(call.first().scalar_type(), at::kDouble);
    }
    return std::nullopt;
  }

  void widen(const Call& call) {
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      map_tensors(call.arguments[i], [&](const at::Tensor& tensor) {
        if (tensor.scalar_type() != narrow_) return tensor;
        auto wide = tensor.to(wide_);
        if (is_written(call.schema.arguments()[i])) written_.emplace_back(tensor, wide);
        return wide;
      });
    }
  }

  void narrow(Stack& results) const {
    for (const auto& [narrow, wide] : written_) narrow.resize_(wide.sizes()).copy_(wide);
    for (auto& result : results) {
      map_tensors(result, [&](const at::Tensor& tensor) {
        for (const auto& [narrow, wide] : written_) {
          if (wide.is_same(tensor)) return narrow;
        }
        return tensor.scalar_type() == wide_ ? tensor.to(narrow_) : tensor;
      });
    }
  }

 private:
  Widening(at::ScalarType narrow, at::ScalarType wide) : narrow_(narrow), wide_(wide) {}

  at::ScalarType narrow_, wide_;
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
};

}  // namespace simulated_xpu
