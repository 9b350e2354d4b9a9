// Device memory and pinned memory, both of which are plain host memory with a label.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/Storage.h>

#include <mutex>
#include <unordered_set>

namespace simulated_xpu {

inline const c10::Device kXpu(c10::kXPU, 0);
inline const c10::Device kCpu(c10::kCPU);

// The allocators are never destroyed: tensors can outlive this library's statics.
struct DeviceAllocator final : c10::Allocator {
  static DeviceAllocator* get() {
    static auto* allocator = new DeviceAllocator();
    return allocator;
  }
  c10::DataPtr allocate(size_t size) override {
    auto memory = c10::GetCPUAllocator()->allocate(size);
    memory.unsafe_set_device(kXpu);
    return memory;
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator* get() {
    static auto* allocator = new PinnedAllocator();
    return allocator;
  }
  c10::DataPtr allocate(size_t size) override {
    void* data = c10::GetDefaultCPUAllocator()->raw_allocate(size);
    std::lock_guard lock(mutex_);
    blocks_.insert(data);
    return {data, data, &release, kCpu};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
  bool owns(const void* data) {
    std::lock_guard lock(mutex_);
    return blocks_.count(data) > 0;
  }

 private:
  static void release(void* data) {
    std::lock_guard lock(get()->mutex_);
    get()->blocks_.erase(data);
    c10::GetDefaultCPUAllocator()->raw_deallocate(data);
  }

  std::mutex mutex_;
  std::unordered_set<const void*> blocks_;
};

// The bytes of `owner`, labelled as being on `device`. Keeps `owner` alive.
inline c10::DataPtr borrow(const c10::Storage& owner, c10::Device device) {
  auto release = [](void* held) { delete static_cast<c10::Storage*>(held); };
  return {const_cast<void*>(owner.data()), new c10::Storage(owner), release, device};
}

inline c10::Storage relabel(const c10::Storage& owner, c10::Device device) {
  c10::Allocator* allocator = device.is_cpu() ? c10::GetCPUAllocator() : DeviceAllocator::get();
  return {c10::Storage::use_byte_size_t(), owner.nbytes(), borrow(owner, device), allocator,
          /*resizable=*/true};
}

}  // namespace simulated_xpu
