/* What NVML says about this process. The library is loaded by name, because CUDA 12's packages lack its header. */
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include "../workload.h"

struct NvmlView {
    char driver_version[96];
    bool lists_this_pid;
    /* Over all devices. */
    unsigned long long process_bytes, device_bytes;
};

template <typename... Arguments>
static int call_by_name(const char *library, const char *name, Arguments... arguments) {
    void *handle = dlopen(library, RTLD_NOW), *function = handle ? dlsym(handle, name) : nullptr;
    return function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
}

/* Fields stay zero where NVML does not answer. */
static NvmlView nvml_view() {
    const char *nvml = "libnvidia-ml.so.1";
    NvmlView view{};
    unsigned devices = 0;
    if (call_by_name(nvml, "nvmlInit_v2") || call_by_name(nvml, "nvmlDeviceGetCount_v2", &devices))
        return view;
    call_by_name(nvml, "nvmlSystemGetDriverVersion", view.driver_version, (unsigned)sizeof view.driver_version);
    for (unsigned index = 0; index < devices; index++) {
        void *device;
        if (call_by_name(nvml, "nvmlDeviceGetHandleByIndex_v2", index, &device))
            continue;
        struct {
            unsigned long long total, free, used;
        } memory;
        if (!call_by_name(nvml, "nvmlDeviceGetMemoryInfo", device, &memory))
            view.device_bytes += memory.used;
        struct {
            unsigned pid;
            unsigned long long used;
            unsigned gpu_instance, compute_instance;
        } processes[256];
        unsigned count = sizeof processes / sizeof *processes;
        if (call_by_name(nvml, "nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes))
            continue;
        for (unsigned i = 0; i < count; i++) {
            if (processes[i].pid != (unsigned)getpid())
                continue;
            view.lists_this_pid = true;
            if (processes[i].used != ~0ull)
                view.process_bytes += processes[i].used;
        }
    }
    return view;
}
