// What torch asks of a backend besides kernels: one device, whose streams are always idle.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/XPUHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <chrono>
#include <new>
#include <utility>

#include "generator.h"
#include "memory.h"

namespace simulated_xpu {

inline void check_index(c10::Device device) {
  TORCH_CHECK(device.index() <= 0, "The simulated XPU has one device, xpu:0, but got ", device);
}

// Methods without `override` are virtual in only some versions of torch.
struct DeviceGuard final : c10::impl::DeviceGuardImplInterface {
  using Device = c10::Device;
  using Stream = c10::Stream;
  using Clock = std::chrono::steady_clock;

  static inline std::atomic<bool> was_counted{false};
  static inline std::atomic<c10::StreamId> last_stream{0};
  static inline thread_local c10::StreamId current_stream = 0;
  static Stream stream(c10::StreamId id) { return Stream(Stream::UNSAFE, kXpu, id); }

  c10::DeviceType type() const override { return c10::kXPU; }
  c10::DeviceIndex deviceCount() const noexcept override {
    was_counted = true;
    return 1;
  }
  Device getDevice() const override { return kXpu; }
  void setDevice(Device device) const override { check_index(device); }
  void uncheckedSetDevice(Device) const noexcept override {}
  Device exchangeDevice(Device device) const override {
    check_index(device);
    return kXpu;
  }
  void synchronizeDevice(c10::DeviceIndex) const {}

  Stream getStream(Device) const noexcept override { return stream(current_stream); }
  Stream getDefaultStream(Device) const override { return stream(0); }
  Stream getNewStream(Device, int) const override { return stream(++last_stream); }
  Stream getStreamFromGlobalPool(Device, bool) const override { return stream(++last_stream); }
  Stream exchangeStream(Stream next) const noexcept override {
    return stream(std::exchange(current_stream, next.id()));
  }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}

  // An event is the time at which it was last recorded.
  static Clock::time_point* time_of(void* event) { return static_cast<Clock::time_point*>(event); }
  void record(void** event, const Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    if (!*event) *event = new Clock::time_point();
    *time_of(*event) = Clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete time_of(event);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK(start && end, "Both events must be recorded before calculating elapsed time.");
    return std::chrono::duration<double, std::milli>(*time_of(end) - *time_of(start)).count();
  }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
};

struct Hooks final : at::XPUHooksInterface {
  using Index = c10::DeviceIndex;

  bool hasXPU() const override { return true; }
  bool isBuilt() const { return true; }
  bool isAvailable() const { return true; }
  bool hasPrimaryContext(Index) const { return true; }
  void init() const {}
  void initXPU() const {}
  std::string showConfig() const override { return "  - Simulated XPU\n"; }

  Index getNumGPUs() const override { return 1; }
  Index deviceCount() const { return 1; }
  Index current_device() const override { return 0; }
  Index getCurrentDevice() const { return 0; }
  void deviceSynchronize(Index) const override {}
  int32_t getGlobalIdxFromDevice(const c10::Device&) const { return 0; }
  c10::Device getDeviceFromPtr(void*) const { return kXpu; }

  c10::Allocator* getPinnedMemoryAllocator() const override { return PinnedAllocator::get(); }
  bool isPinnedPtr(const void* data) const override { return PinnedAllocator::get()->owns(data); }

  const at::Generator& getDefaultGenerator(Index) const { return default_generator(); }
  const at::Generator& getDefaultXPUGenerator(Index) const { return default_generator(); }
  at::Generator getNewGenerator(Index) const { return at::make_generator<Generator>(); }
  at::Generator getXPUGenerator(Index) const { return at::make_generator<Generator>(); }
};

inline void register_device_guard() {
  static c10::impl::DeviceGuardImplRegistrar registrar(c10::kXPU, new DeviceGuard());
}

// torch creates each backend's hooks once, during `import torch`, and has no way to swap them.
// They hold nothing but a vtable pointer, so new ones can be built in the same place.
inline void become_the_accelerator() {
  static_assert(sizeof(Hooks) == sizeof(void*) && sizeof(at::CUDAHooksInterface) == sizeof(void*));
  c10::SetAllocator(c10::kXPU, DeviceAllocator::get());
  new (const_cast<at::XPUHooksInterface*>(&at::detail::getXPUHooks())) Hooks();
  // A process has one accelerator, and a CUDA build claims the role even without a GPU.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) at::CUDAHooksInterface();
}

}  // namespace simulated_xpu
