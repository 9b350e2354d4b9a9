// Device memory and pinned memory. Both are ordinary host memory, marked as something else.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/Storage.h>

#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

namespace simulated_xpu {

inline const c10::Device kXpu(c10::kXPU, 0);
inline const c10::Device kCpu(c10::kCPU);

// How many bytes the device's tensors hold. Nothing is cached, and sizes are not rounded up.
class Usage {
 public:
  static Usage& get() {
    static auto* usage = new Usage();
    return *usage;
  }
  void add(int64_t bytes) {
    std::lock_guard lock(mutex_);
    current_ += bytes;
    peak_ = std::max(peak_, current_);
    (bytes > 0 ? allocated_ : freed_) += std::abs(bytes);
  }
  std::vector<int64_t> read() {
    std::lock_guard lock(mutex_);
    return {current_, peak_, allocated_, freed_};
  }
  void reset_peak() {
    std::lock_guard lock(mutex_);
    peak_ = current_;
  }
  void reset_totals() {
    std::lock_guard lock(mutex_);
    allocated_ = freed_ = 0;
  }

 private:
  std::mutex mutex_;
  int64_t current_ = 0, peak_ = 0, allocated_ = 0, freed_ = 0;
};

// The bytes of `owner`, labelled as being on `device`. Keeps `owner` alive.
inline c10::DataPtr borrow(const c10::Storage& owner, c10::Device device) {
  struct Loan {
    c10::Storage owner;
    int64_t device_bytes;
  };
  auto* loan = new Loan{owner, device.is_xpu() && owner.data() ? int64_t(owner.nbytes()) : 0};
  Usage::get().add(loan->device_bytes);
  auto release = [](void* held) {
    std::unique_ptr<Loan> loan(static_cast<Loan*>(held));
    Usage::get().add(-loan->device_bytes);
  };
  return {const_cast<void*>(owner.data()), loan, release, device};
}

// The allocators are never destroyed: tensors can outlive this library's statics.
struct DeviceAllocator final : c10::Allocator {
  static DeviceAllocator* get() {
    static auto* allocator = new DeviceAllocator();
    return allocator;
  }
  c10::DataPtr allocate(size_t size) override {
    c10::Storage host(c10::Storage::use_byte_size_t(), size, c10::GetCPUAllocator());
    return borrow(host, kXpu);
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

// A storage on `device` that shares the bytes of `owner`.
inline c10::Storage relabel(const c10::Storage& owner, c10::Device device) {
  c10::Allocator* allocator = device.is_cpu() ? c10::GetCPUAllocator() : DeviceAllocator::get();
  return {c10::Storage::use_byte_size_t(), owner.nbytes(), borrow(owner, device), allocator,
          /*resizable=*/true};
}

}  // namespace simulated_xpu
