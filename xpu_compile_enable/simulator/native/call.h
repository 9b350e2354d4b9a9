// One call's arguments, by name, and a way to change the tensors among them.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

namespace simulated_xpu {

using Stack = torch::jit::Stack;

struct Call {
  const c10::FunctionSchema& schema;
  Stack& arguments;

  bool has(const char* name) const { return schema.argumentIndexWithName(name).has_value(); }
  c10::IValue& operator[](const char* name) const {
    return arguments[schema.argumentIndexWithName(name).value()];
  }
  // The input of a forward, or the incoming gradient of a backward.
  const at::Tensor& first() const { return arguments.front().toTensor(); }
};

inline bool is_written(const c10::Argument& parameter) {
  return parameter.alias_info() && parameter.alias_info()->isWrite();
}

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

}  // namespace simulated_xpu
