#include "daemon/inventory/nvml.h"

#include <dlfcn.h>
#include <nvml.h>

#include <algorithm>
#include <array>
#include "common/clock.h"

namespace shuffled::inventory {
namespace {

using lease::Device;
using Places = std::map<std::string, lease::Place>;

// These are the fault of a program that ran on the GPU.
constexpr std::array<unsigned long long, 6> kApplicationXids{13, 31, 43, 45, 68, 109};

class Library : public Nvml {
 public:
  Library(void* handle, std::chrono::milliseconds quarantine)
      : handle_(handle), quarantine_(quarantine) {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

// Calls a function with the type that the header gives it. An old driver may lack it.
#define NVML(function, ...) call<decltype(function)>(#function __VA_OPT__(, ) __VA_ARGS__)

  // The library is never unloaded, since it may have threads of its own.
  ~Library() override {
    if (events_ != nullptr) NVML(nvmlEventSetFree, events_);
    if (is_started_) NVML(nvmlShutdown);
  }

  Status start() {
    SHUFFLED_TRY(check(NVML(nvmlInit_v2)));
    is_started_ = true;
    if (NVML(nvmlEventSetCreate, &events_) != NVML_SUCCESS) events_ = nullptr;
    return {};
  }

  std::vector<Device> scan(const Places& places) override {
    read_faults();
    unsigned count = 0;
    if (NVML(nvmlDeviceGetCount_v2, &count) == NVML_SUCCESS && count > gpus_.size()) {
      gpus_.resize(count);
    }
    std::vector<Device> devices;
    for (unsigned index = 0; index < gpus_.size(); ++index) {
      Gpu& gpu = gpus_[index];
      std::string problem;
      if (const Status seen = examine(index, places, gpu); !seen) {
        problem = seen.error().message;
        // It must be registered for events again when it returns.
        gpu.handle = nullptr;
      } else if (Clock::now() < gpu.faulty_until) {
        problem = std::format("the driver reported Xid {}", gpu.xid);
      }
      if (gpu.devices.empty() && !problem.empty()) {
        devices.push_back({.resource = std::string(lease::kGpu),
                           .id = std::to_string(index),
                           .index = index,
                           .withheld = problem});
      }
      for (const Device& device : gpu.devices) devices.emplace_back(device).withheld = problem;
    }
    return devices;
  }

 private:
  struct Gpu {
    nvmlDevice_t handle = nullptr;
    std::vector<Device> devices;
    unsigned long long xid = 0;
    Clock::time_point faulty_until;
  };

  template <typename Function, typename... Arguments>
  nvmlReturn_t call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<Function*>(::dlsym(handle_, name));
    return function != nullptr ? function(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }

  Status check(nvmlReturn_t result) const {
    if (result == NVML_SUCCESS) return {};
    auto* describe =
        reinterpret_cast<decltype(nvmlErrorString)*>(::dlsym(handle_, "nvmlErrorString"));
    return fail(Code::kUnavailable, "NVML says: {}",
                describe != nullptr ? describe(result) : std::to_string(result));
  }

  Result<Device> identify(nvmlDevice_t handle) const {
    std::array<char, std::max(NVML_DEVICE_UUID_V2_BUFFER_SIZE, NVML_DEVICE_NAME_V2_BUFFER_SIZE) + 1>
        text{};
    SHUFFLED_TRY(check(NVML(nvmlDeviceGetUUID, handle, text.data(), text.size() - 1)));
    Device device{.resource = std::string(lease::kGpu), .id = text.data(), .uuid = text.data()};
    if (NVML(nvmlDeviceGetName, handle, text.data(), text.size() - 1) == NVML_SUCCESS) {
      device.description = text.data();
    }
    return device;
  }

  Status examine(unsigned index, const Places& places, Gpu& gpu) {
    nvmlDevice_t handle = nullptr;
    SHUFFLED_TRY(check(NVML(nvmlDeviceGetHandleByIndex_v2, index, &handle)));
    auto whole = identify(handle);
    SHUFFLED_TRY(whole);
    whole->index = index;
    // Names come from the driver's records, but this one asks the device.
    nvmlMemory_t memory{};
    const nvmlReturn_t answer = NVML(nvmlDeviceGetMemoryInfo, handle, &memory);
    if (answer != NVML_ERROR_NOT_SUPPORTED && answer != NVML_ERROR_NO_PERMISSION) {
      SHUFFLED_TRY(check(answer));
    }
    if (nvmlPciInfo_t pci{}; NVML(nvmlDeviceGetPciInfo_v3, handle, &pci) == NVML_SUCCESS) {
      const auto place =
          places.find(std::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
      if (place != places.end()) whole->place = place->second;
    }
    auto devices = is_in_mig_mode(handle) ? instances_of(handle, *whole) : std::vector{*whole};
    SHUFFLED_TRY(devices);
    gpu.devices = std::move(*devices);
    if (events_ != nullptr && gpu.handle != handle) {
      NVML(nvmlDeviceRegisterEvents, handle, nvmlEventTypeXidCriticalError, events_);
    }
    gpu.handle = handle;
    return {};
  }

  bool is_in_mig_mode(nvmlDevice_t handle) const {
    unsigned current = 0;
    unsigned pending = 0;
    return NVML(nvmlDeviceGetMigMode, handle, &current, &pending) == NVML_SUCCESS &&
           current == NVML_DEVICE_MIG_ENABLE;
  }

  Result<std::vector<Device>> instances_of(nvmlDevice_t parent, const Device& whole) const {
    unsigned slots = 0;
    SHUFFLED_TRY(check(NVML(nvmlDeviceGetMaxMigDeviceCount, parent, &slots)));
    std::vector<Device> instances;
    for (unsigned slot = 0; slot < slots; ++slot) {
      nvmlDevice_t handle = nullptr;
      const nvmlReturn_t found = NVML(nvmlDeviceGetMigDeviceHandleByIndex, parent, slot, &handle);
      if (found == NVML_ERROR_NOT_FOUND) continue;
      auto instance = check(found).and_then([&] { return identify(handle); });
      SHUFFLED_TRY(instance);
      instance->place = whole.place;
      instances.push_back(std::move(*instance));
    }
    return instances;
  }

  void read_faults() {
    // Bounded, since a failing GPU can report without end.
    for (int read = 0; events_ != nullptr && read < 1000; ++read) {
      nvmlEventData_t event{};
      if (NVML(nvmlEventSetWait_v2, events_, &event, 0U) != NVML_SUCCESS) return;
      const auto gpu = std::ranges::find(gpus_, event.device, &Gpu::handle);
      if (gpu != gpus_.end() && !std::ranges::contains(kApplicationXids, event.eventData)) {
        gpu->xid = event.eventData;
        gpu->faulty_until = Clock::now() + quarantine_;
      }
    }
  }
#undef NVML

  void* handle_;
  std::chrono::milliseconds quarantine_;
  bool is_started_ = false;
  nvmlEventSet_t events_ = nullptr;
  std::vector<Gpu> gpus_;
};

}  // namespace

Result<std::unique_ptr<Nvml>> Nvml::load(const std::string& library,
                                         std::chrono::milliseconds quarantine) {
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return fail(Code::kNotFound, "{}", ::dlerror());
  auto nvml = std::make_unique<Library>(handle, quarantine);
  SHUFFLED_TRY(nvml->start());
  return nvml;
}

}  // namespace shuffled::inventory
