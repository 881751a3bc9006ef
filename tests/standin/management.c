// Stands in for NVML and AMD SMI, with one GPU each.
#include <stdint.h>

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) { return *device = (void*)7, index; }
int nvmlDeviceGetUtilizationRates(void* device, unsigned rates[2]) { return rates[0] = 41, rates[1] = 9, device != (void*)7; }
int nvmlDeviceGetMemoryInfo(void* device, uint64_t sizes[3]) { return sizes[0] = 8ull << 32, sizes[2] = 5ull << 32, 0; }
int nvmlDeviceGetPowerUsage(void* device, unsigned* milliwatts) { return *milliwatts = 312400, 0; }
int nvmlDeviceGetTemperature(void* device, int sensor, unsigned* degrees) { return 3; }

struct power { uint64_t socket; uint32_t current, average; uint64_t rest[22]; };

int amdsmi_init(uint64_t flags) { return flags != 2; }
int amdsmi_get_socket_handles(uint32_t* count, void** sockets) { return *count = 1, *sockets = (void*)8, 0; }
int amdsmi_get_processor_handles(void* socket, uint32_t* count, void** all) { return *count = 1, *all = (void*)9, socket != (void*)8; }
int amdsmi_get_gpu_activity(void* gpu, uint32_t usage[16]) { return usage[0] = 77, usage[1] = 5, gpu != (void*)9; }
int amdsmi_get_gpu_memory_usage(void* gpu, int kind, uint64_t* used) { return *used = 3ull << 32, kind; }
int amdsmi_get_power_info(void* gpu, struct power* power) { return *power = (struct power){250, UINT32_MAX, 250}, 0; }
int amdsmi_get_temp_metric(void* gpu, int sensor, int metric, int64_t* degrees) { return *degrees = 61, sensor != 1 || metric; }
