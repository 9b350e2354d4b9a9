// Lets a CPU kernel serve an xpu call. Each xpu argument gets a twin: a CPU tensor that shares its
// memory. Each result gets an xpu twin in the same way.
#pragma once

#include <ATen/SparseTensorImpl.h>
#include <ATen/core/Tensor.h>

#include <vector>

#include "memory.h"

namespace simulated_xpu {

inline constexpr const char* kUnsimulatedLayout =
    "The simulated XPU has no nested, quantized or compressed sparse tensors. This is a limit of "
    "the simulator.";

class Twins {
 public:
  c10::Storage to_cpu(const c10::Storage& storage) {
    for (const auto& pair : storages_) {
      if (pair.xpu.is_alias_of(storage)) return pair.cpu;
    }
    storages_.push_back({storage, relabel(storage, kCpu), storage.data()});
    return storages_.back().cpu;
  }

  c10::Storage to_xpu(const c10::Storage& storage) {
    for (const auto& pair : storages_) {
      if (pair.cpu.is_alias_of(storage)) return pair.xpu;
    }
    storages_.push_back({relabel(storage, kXpu), storage, storage.data()});
    return storages_.back().xpu;
  }

  at::Tensor to_cpu(const at::Tensor& tensor, bool written) {
    for (auto& pair : tensors_) {
      if (pair.xpu.is_same(tensor)) {
        pair.written |= written;
        return pair.cpu;
      }
    }
    // A CPU argument is its own twin, so that it stays on the CPU when the kernel returns it.
    bool on_xpu = tensor.is_xpu();
    tensors_.push_back({tensor, on_xpu ? twin(tensor, kCpu) : tensor, written && on_xpu});
    return tensors_.back().cpu;
  }

  at::Tensor to_xpu(const at::Tensor& tensor) {
    for (const auto& pair : tensors_) {
      if (pair.cpu.is_same(tensor)) return pair.xpu;
    }
    return twin(tensor, kXpu);
  }

  // Twins share their values. This copies back the shapes and storages, which resize_, set_ and
  // out= can change.
  void write_back() {
    for (auto& pair : storages_) {
      if (pair.cpu.data() == pair.original_data) continue;
      pair.xpu.set_data_ptr_noswap(borrow(pair.cpu, kXpu));
      pair.xpu.set_nbytes(pair.cpu.nbytes());
    }
    for (auto& pair : tensors_) {
      if (pair.written) mirror(pair.cpu, pair.xpu);
    }
  }

 private:
  struct StoragePair {
    c10::Storage xpu, cpu;
    const void* original_data;
  };
  struct TensorPair {
    at::Tensor xpu, cpu;
    bool written;
  };

  static at::SparseTensorImpl* sparse(const at::Tensor& tensor) {
    return static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
  }

  c10::Storage storage_on(c10::Device device, const at::Tensor& tensor) {
    return device.is_cpu() ? to_cpu(tensor.storage()) : to_xpu(tensor.storage());
  }

  at::Tensor twin(const at::Tensor& tensor, c10::Device device) {
    bool is_plain =
        tensor.layout() == c10::kStrided && !tensor.is_quantized() && !tensor.is_nested();
    TORCH_CHECK_NOT_IMPLEMENTED(is_plain || tensor.is_sparse(), kUnsimulatedLayout);
    auto dtype = tensor.dtype();
    c10::DispatchKeySet keys(c10::computeDispatchKey(std::nullopt, tensor.layout(), device));
    // Autograd's constant zeros have no memory, and only this key says so.
    if (tensor._is_zerotensor()) keys = keys.add(c10::DispatchKey::ZeroTensor);
    at::Tensor result = tensor.is_sparse()
        ? at::detail::make_tensor<at::SparseTensorImpl>(keys, dtype)
        : at::detail::make_tensor<c10::TensorImpl>(storage_on(device, tensor), keys, dtype);
    result._set_conj(tensor.is_conj());
    result._set_neg(tensor.is_neg());
    mirror(tensor, result);
    return result;
  }

  // Gives `to` the memory and the shape of `from`.
  void mirror(const at::Tensor& from, const at::Tensor& to) {
    if (from.is_sparse()) {
      auto* source = sparse(from);
      sparse(to)->raw_resize_(source->sparse_dim(), source->dense_dim(), from.sizes());
      sparse(to)->set_indices_and_values_unsafe(twin(source->indices(), to.device()),
                                                twin(source->values(), to.device()));
      sparse(to)->set_coalesced(source->coalesced());
      return;
    }
    auto* target = to.unsafeGetTensorImpl();
    auto storage = storage_on(to.device(), from);
    if (!storage.is_alias_of(to.storage())) target->set_storage_keep_dtype(storage);
    if (to.sizes() != from.sizes() || to.strides() != from.strides() ||
        to.storage_offset() != from.storage_offset()) {
      target->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
    }
  }

  std::vector<StoragePair> storages_;
  std::vector<TensorPair> tensors_;
};

}  // namespace simulated_xpu
