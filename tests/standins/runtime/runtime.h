/* What the parts of the stand-in libcudart share. */
#pragma once

#include <pthread.h>
#include <string.h>

#include "../cuda_symbols.h"
#include "../export.h"
#include "../machine.h"

#define ENTRY(name, body) SAME_TYPE(name, body) ASM_FUNCTION(name, CALL_BODY(body))

/* Each begins a definition; the last two add a second export with that suffix. */
#define RETURNING(type, name, parameters) ENTRY(name, name) BODY(type, name, parameters)
#define RUNTIME(name, parameters) RETURNING(cudaError_t, name, parameters)
#define RUNTIME_PTDS(name, parameters) ENTRY(name##_ptds, name) RUNTIME(name, parameters)
#define RUNTIME_PTSZ(name, parameters) ENTRY(name##_ptsz, name) RUNTIME(name, parameters)

/* Calls a driver symbol, found through cuGetProcAddress on first use. The layers number their errors alike. */
#define CALL(symbol, ...)                                                                                              \
    ({                                                                                                                 \
        static __typeof__(symbol) *_Atomic function_;                                                                  \
        cudaError_t error_ = load_driver();                                                                            \
        if (!error_ && !function_)                                                                                     \
            function_ = driver_function(#symbol);                                                                      \
        error_ ?: remember(function_ ? (cudaError_t)function_(__VA_ARGS__) : cudaErrorCallRequiresNewerDriver);        \
    })

/* As CALL, with a context made current first. */
#define IN_CONTEXT(symbol, ...) (bind_context() ?: CALL(symbol, __VA_ARGS__))

/* loader.c */
cudaError_t load_driver(void);
void *driver_function(const char *symbol);
cudaError_t remember(cudaError_t error);

/* teardown.c */
void prepare_teardown(void);
void unload_at_exit(CUlibrary library);

/* devices.c */
cudaError_t bind_context(void);
cudaError_t primary_context(int device, CUcontext *context);

/* registry.c */
cudaError_t kernel_for(const void *stub_or_handle, CUkernel *kernel);
cudaError_t variable_address(const void *symbol, CUdeviceptr *address);

static inline CUdeviceptr address_of(const void *pointer) { return (uintptr_t)pointer; }
