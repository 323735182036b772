/* The stand-in libnvidia-ml.so.1. Readings are fixed, plus the device's index; memory follows STANDIN_STATE. */
#include <cuda.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop

#include "../export.h"
#include "../machine.h"

static _Atomic int users;
static char handles[MAX_DEVICES];

static bool listed(const char *variable, const char *field) {
    for (const char *list = getenv(variable); list && *list; list += *list == ',') {
        size_t length = strcspn(list, ",");
        if (length == strlen(field) && !strncmp(list, field, length))
            return true;
        list += length;
    }
    return false;
}

static nvmlReturn_t answer(const char *field) {
    while (listed("STANDIN_NVML_HANG", field))
        pause();
    while (listed("STANDIN_NVML_COLD", field) && access(getenv("STANDIN_NVML_WARM") ?: "", F_OK))
        usleep(10000);
    if (listed("STANDIN_NVML_SLOW", field))
        usleep(100000);
    if (listed("STANDIN_NVML_FAIL", field))
        return NVML_ERROR_UNKNOWN;
    return listed("STANDIN_NVML_UNSUPPORTED", field) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

static unsigned index_of(nvmlDevice_t device) { return (uintptr_t)device - (uintptr_t)handles; }

static nvmlReturn_t check(nvmlDevice_t device, const char *field) {
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    return index_of(device) < (unsigned)machine_devices() ? answer(field) : NVML_ERROR_INVALID_ARGUMENT;
}

static nvmlReturn_t reading(nvmlDevice_t device, const char *field, unsigned *result, unsigned value) {
    TRY(check(device, field));
    *result = value + index_of(device);
    return NVML_SUCCESS;
}

static nvmlReturn_t text(char *buffer, unsigned length, const char *value) {
    return (unsigned)snprintf(buffer, length, "%s", value) < length ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlInit_v2(void) {
    TRY(answer("init"));
    TRY(env_number("STANDIN_NVML_INIT_ERROR", NVML_SUCCESS));
    users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

nvmlReturn_t nvmlShutdown(void) {
    TRY(answer("shutdown"));
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    users--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) { return result ? "Stand-in NVML error" : "Success"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    return answer("driver_version") ?: text(version, length, "595.00.00");
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = CUDA_VERSION;
    return answer("driver_version");
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    *count = machine_devices();
    return users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    *device = (nvmlDevice_t)((uintptr_t)handles + index);
    return check(*device, "handle");
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device) {
    unsigned domain, bus, slot;
    if (!address || sscanf(address, "%x:%x:%x", &domain, &bus, &slot) != 3)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (domain || slot || bus - FIRST_PCI_BUS >= (unsigned)machine_devices())
        return NVML_ERROR_NOT_FOUND;
    return nvmlDeviceGetHandleByIndex_v2(bus - FIRST_PCI_BUS, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) { return reading(device, "index", index, 0); }

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    return check(device, "name") ?: text(name, length, DEVICE_NAME);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    char value[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    snprintf(value, sizeof value, UUID_PREFIX "%012x", index_of(device));
    return check(device, "uuid") ?: text(uuid, length, value);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    unsigned busy = env_number("STANDIN_NVML_UTILIZATION", 73);
    return reading(device, "utilization", &rates->gpu, busy) ?:
           reading(device, "utilization", &rates->memory, 41);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz) {
    return type == NVML_CLOCK_MEM ? reading(device, "memory_clock", mhz, 1215) : reading(device, "sm_clock", mhz, 1410);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    return reading(device, "power", milliwatts, 215000);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
    return reading(device, "temperature", celsius, 61);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    *major = 8;
    *minor = 0;
    return check(device, "compute_capability");
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz) {
    return reading(device, "max_clock", mhz, type == NVML_CLOCK_MEM ? 1215 : 1980);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts) {
    return reading(device, "power_limit", milliwatts, 400000);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
    static const struct {
        const char *name;
        unsigned long long bit;
    } all[] = {
        {"idle", nvmlClocksEventReasonGpuIdle},
        {"clock_setting", nvmlClocksEventReasonApplicationsClocksSetting},
        {"power_cap", nvmlClocksEventReasonSwPowerCap},
        {"hw_slowdown", nvmlClocksThrottleReasonHwSlowdown},
        {"sync_boost", nvmlClocksEventReasonSyncBoost},
        {"sw_thermal", nvmlClocksEventReasonSwThermalSlowdown},
        {"hw_thermal", nvmlClocksThrottleReasonHwThermalSlowdown},
        {"power_brake", nvmlClocksThrottleReasonHwPowerBrakeSlowdown},
        {"display", nvmlClocksEventReasonDisplayClockSetting},
    };
    *reasons = 0;
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (listed("STANDIN_NVML_THROTTLE", all[i].name))
            *reasons |= all[i].bit;
    return check(device, "throttle");
}

static long long microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000ll + now.tv_nsec / 1000;
}

/* 215 W since the machine started. */
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    TRY(check(device, "energy"));
    *millijoules = microseconds(CLOCK_MONOTONIC) * 215 / 1000;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                         unsigned long long *errors) {
    *errors = (type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 7 : 1) + (counter == NVML_VOLATILE_ECC ? 0 : 100);
    *errors += index_of(device);
    return check(device, "ecc");
}

/* Like the real one, it measures for 20 ms. */
nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter, unsigned *kib) {
    usleep(20000);
    return reading(device, "pcie_throughput", kib, counter == NVML_PCIE_UTIL_TX_BYTES ? 3000 : 5000);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *generation) {
    *generation = 4;
    return check(device, "pcie_link");
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *lanes) {
    *lanes = 16;
    return check(device, "pcie_link");
}

#define NVLINKS 12

/* Every link leads to one switch, which is on the bus before the first device's. */
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *type) {
    *type = NVML_NVLINK_DEVICE_TYPE_SWITCH;
    return link < NVLINKS ? check(device, "nvlink_links") : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    *pci = (nvmlPciInfo_t){.bus = FIRST_PCI_BUS - 1};
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
    return link < NVLINKS ? check(device, "nvlink_links") : NVML_ERROR_INVALID_ARGUMENT;
}

/* No fabric joins this machine to others. The field is at the same place in each version of the struct. */
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *fabric) {
    fabric->state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
    return check(device, "nvlink_links");
}

/* Each link sends 1 KiB and receives 2 KiB in a microsecond. */
static nvmlReturn_t field_value(nvmlFieldValue_t *field) {
    field->timestamp = microseconds(CLOCK_REALTIME);
    /* The half of the union that a 32-bit value leaves alone is not zero. */
    field->value.ullVal = ~0ull;
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    switch (field->fieldId) {
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX:
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = field->timestamp * (field->scopeId == UINT32_MAX ? NVLINKS : 1) *
                              (field->fieldId == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX ? 1 : 2);
        return answer("nvlink_throughput");
    case NVML_FI_DEV_NVLINK_LINK_COUNT:
        field->value.uiVal = NVLINKS;
        return answer("nvlink_links");
    case NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON:
        field->value.uiVal = 25000;
        return answer("nvlink_speed");
    default:
        return NVML_ERROR_NOT_SUPPORTED;
    }
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    TRY(check(device, "fields"));
    for (int i = 0; i < count; i++)
        fields[i].nvmlReturn = field_value(&fields[i]);
    return NVML_SUCCESS;
}

/* Fills `found` with the running processes that have used the device. */
static unsigned processes_on(nvmlDevice_t device, nvmlProcessInfo_t found[MAX_PROCESSES]) {
    struct process_usage slots[MAX_PROCESSES];
    const char *path = getenv("STANDIN_STATE");
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return 0;
    bool whole = read(file, slots, sizeof slots) == sizeof slots;
    close(file);
    unsigned count = 0, index = index_of(device);
    for (int i = 0; whole && i < MAX_PROCESSES; i++)
        for (int ordinal = 0; ordinal < MAX_DEVICES && count < MAX_PROCESSES; ordinal++)
            if (slots[i].devices >> ordinal & 1 && slots[i].gpus[ordinal] == index && is_running(slots[i].pid))
                found[count++] = (nvmlProcessInfo_t){slots[i].pid, slots[i].bytes[ordinal], UINT32_MAX, UINT32_MAX};
    return count;
}

static nvmlReturn_t list_processes(nvmlDevice_t device, unsigned *count, void *processes, size_t stride) {
    TRY(check(device, "processes"));
    nvmlProcessInfo_t found[MAX_PROCESSES];
    unsigned room = processes ? *count : 0;
    *count = processes_on(device, found);
    if (*count > room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) {
        if (answer("process_memory"))
            found[i].usedGpuMemory = NVML_VALUE_NOT_AVAILABLE;
        memcpy((char *)processes + i * stride, &found[i], stride < sizeof *found ? stride : sizeof *found);
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                  nvmlProcessInfo_v1_t *processes) {
    return list_processes(device, count, processes, sizeof *processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_v2_t *processes) {
    return list_processes(device, count, processes, sizeof *processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes) {
    size_t protected_memory = env_number("STANDIN_NVML_EARLY_535", 0) ? sizeof(unsigned long long) : 0;
    return list_processes(device, count, processes, sizeof *processes + protected_memory);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    TRY(check(device, "memory"));
    if (machine_is_integrated())
        return NVML_ERROR_NOT_SUPPORTED;
    nvmlProcessInfo_t found[MAX_PROCESSES];
    *memory = (nvmlMemory_t){.total = machine_capacity()};
    for (unsigned i = processes_on(device, found); i--;)
        memory->used += found[i].usedGpuMemory;
    memory->free = memory->used < memory->total ? memory->total - memory->used : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    nvmlMemory_t plain;
    TRY(nvmlDeviceGetMemoryInfo(device, &plain));
    *memory = (nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = plain.total, .free = plain.free, .used = plain.used};
    return NVML_SUCCESS;
}
