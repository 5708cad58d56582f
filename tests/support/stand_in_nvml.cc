// Stands in for NVIDIA's library. The file that STAND_IN_NVML names has a line for each GPU: its
// PCI bus, 1 if it is lost, how many MIG instances it has, and its latest Xid or 0.
#include <nvml.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

// The header declares the name, and leaves its contents to the library.
struct nvmlDevice_st {  // NOLINT(readability-identifier-naming)
  unsigned gpu = 0;
  // 0 for the GPU itself.
  unsigned instance = 0;
  bool is_watched = false;
  unsigned reported_xid = 0;
};

namespace {

constexpr unsigned kMigSlots = 7;

struct Gpu {
  unsigned bus = 0;
  bool is_lost = false;
  unsigned instances = 0;
  unsigned xid = 0;
};

std::vector<Gpu> gpus() {
  const char* path = std::getenv("STAND_IN_NVML");
  std::ifstream file(path != nullptr ? path : "");
  std::vector<Gpu> all;
  for (Gpu gpu; file >> gpu.bus >> gpu.is_lost >> gpu.instances >> gpu.xid;) all.push_back(gpu);
  return all;
}

nvmlDevice_t handle(unsigned gpu, unsigned instance) {
  static std::array<std::array<nvmlDevice_st, kMigSlots + 1>, 16> handles;
  nvmlDevice_st& device = handles.at(gpu).at(instance);
  device.gpu = gpu;
  device.instance = instance;
  return &device;
}

nvmlReturn_t state_of(unsigned gpu) {
  return gpus().at(gpu).is_lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
nvmlReturn_t nvmlInit_v2() { return gpus().empty() ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS; }

nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Driver Not Loaded";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpus().size();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = handle(index, 0);
  return state_of(index);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  std::snprintf(uuid, length, "%s-%08u-0000-0000-0000-%012u", device->instance > 0 ? "MIG" : "GPU",
                device->gpu, device->instance);
  return state_of(device->gpu);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  std::snprintf(name, length, "Stand-in%s", device->instance > 0 ? " MIG 1g.5gb" : "");
  return state_of(device->gpu);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  *memory = {};
  // As the real one answers an unprivileged caller about a GPU in MIG mode.
  return gpus().at(device->gpu).instances > 0 ? NVML_ERROR_NO_PERMISSION : state_of(device->gpu);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {};
  pci->bus = gpus().at(device->gpu).bus;
  return state_of(device->gpu);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  if (gpus().at(device->gpu).instances == 0) return NVML_ERROR_NOT_SUPPORTED;
  *current = *pending = NVML_DEVICE_MIG_ENABLE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t /*device*/, unsigned* count) {
  *count = kMigSlots;
  return NVML_SUCCESS;
}

// Only every other slot is filled, since real ones have gaps too.
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
                                                 nvmlDevice_t* instance) {
  if (slot % 2 == 1 || slot / 2 >= gpus().at(device->gpu).instances) return NVML_ERROR_NOT_FOUND;
  *instance = handle(device->gpu, (slot / 2) + 1);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = reinterpret_cast<nvmlEventSet_t>(handle(0, 0));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t /*set*/) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t /*set*/) {
  device->is_watched = (types & nvmlEventTypeXidCriticalError) != 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t /*set*/, nvmlEventData_t* event, unsigned /*ms*/) {
  const std::vector<Gpu> all = gpus();
  for (unsigned index = 0; index < all.size(); ++index) {
    nvmlDevice_t device = handle(index, 0);
    if (device->is_watched && all[index].xid != 0 && all[index].xid != device->reported_xid) {
      device->reported_xid = all[index].xid;
      *event = {.device = device,
                .eventType = nvmlEventTypeXidCriticalError,
                .eventData = all[index].xid};
      return NVML_SUCCESS;
    }
  }
  return NVML_ERROR_TIMEOUT;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
