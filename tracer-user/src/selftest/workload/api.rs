//! The part of `cuda.h` and `cuda_runtime_api.h` that the workloads use, under the names of the exported symbols.
//!
//! The module that includes this file defines its two macros. A test includes it too, and compares every constant,
//! layout and signature with NVIDIA's headers.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "the names and parameters are NVIDIA's")]

use std::ffi::{c_char, c_void};

/// A context, stream, event, module, function, graph, node or pool.
pub type Handle = *mut c_void;

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Default)]
pub struct AllocationProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub windows_metadata: usize,
    pub flags: [u8; 8],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

constants! {
    CUDA_ERROR_OUT_OF_MEMORY = 2;
    CUDA_ERROR_NOT_SUPPORTED = 801;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
    CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 83;
    CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102;
    CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115;
    CU_EVENT_BLOCKING_SYNC = 1;
    CU_GET_PROC_ADDRESS_LEGACY_STREAM = 1;
    CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2;
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3;
    CU_MEM_ALLOC_GRANULARITY_MINIMUM = 0;
    CU_MEM_ALLOCATION_TYPE_PINNED = 1;
    CU_MEM_ATTACH_GLOBAL = 1;
    CU_MEM_LOCATION_TYPE_DEVICE = 1;
    CU_MEMPOOL_ATTR_USED_MEM_CURRENT = 7;
    CU_MEMPOOL_ATTR_USED_MEM_HIGH = 8;
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9;
    CU_STREAM_CAPTURE_MODE_GLOBAL = 0;
    cudaErrorInsufficientDriver = 35;
    cudaMemcpyHostToDevice = 1;
}

functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuGetErrorName(error: u32, name: *mut *const c_char);
    cuGetProcAddress_v2(name: *const c_char, function: *mut *mut c_void, version: i32, flags: u64, status: *mut u32);
    cuDeviceGetCount(count: *mut i32);
    cuDeviceGet(device: *mut i32, ordinal: i32);
    cuDeviceGetName(name: *mut c_char, length: i32, device: i32);
    cuDeviceGetUuid(uuid: *mut [u8; 16], device: i32);
    cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32);
    cuDeviceTotalMem_v2(bytes: *mut u64, device: i32);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    cuCtxSetCurrent(context: Handle);
    cuCtxCreate_v2(context: *mut Handle, flags: u32, device: i32);
    cuCtxDestroy_v2(context: Handle);
    cuCtxSynchronize();

    cuMemAlloc_v2(address: *mut u64, bytes: u64);
    cuMemAllocPitch_v2(address: *mut u64, pitch: *mut u64, width: u64, height: u64, element_bytes: u32);
    cuMemAllocManaged(address: *mut u64, bytes: u64, flags: u32);
    cuMemAllocHost_v2(pointer: *mut *mut c_void, bytes: u64);
    cuMemFree_v2(address: u64);
    cuMemGetAddressRange_v2(base: *mut u64, bytes: *mut u64, address: u64);
    cuMemGetInfo_v2(free: *mut u64, total: *mut u64);
    cuPointerGetAttribute(value: *mut c_void, attribute: u32, address: u64);
    cuMemcpy(to: u64, from: u64, bytes: u64);
    cuMemcpyHtoD_v2(to: u64, from: *const c_void, bytes: u64);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: u64, stream: Handle);
    cuMemcpyDtoH_v2(to: *mut c_void, from: u64, bytes: u64);
    cuMemcpyDtoD_v2(to: u64, from: u64, bytes: u64);
    cuMemsetD8Async(to: u64, value: u8, count: u64, stream: Handle);

    cuDeviceGetDefaultMemPool(pool: *mut Handle, device: i32);
    cuMemPoolGetAttribute(pool: Handle, attribute: u32, value: *mut c_void);
    cuMemAllocAsync(address: *mut u64, bytes: u64, stream: Handle);
    cuMemFreeAsync(address: u64, stream: Handle);

    cuMemGetAllocationGranularity(bytes: *mut u64, properties: *const AllocationProperties, option: u32);
    cuMemAddressReserve(address: *mut u64, bytes: u64, alignment: u64, wish: u64, flags: u64);
    cuMemCreate(handle: *mut u64, bytes: u64, properties: *const AllocationProperties, flags: u64);
    cuMemMap(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64);
    cuMemSetAccess(address: u64, bytes: u64, access: *const Access, count: u64);
    cuMemUnmap(address: u64, bytes: u64);
    cuMemRelease(handle: u64);

    cuStreamCreate(stream: *mut Handle, flags: u32);
    cuStreamSynchronize(stream: Handle);
    cuEventCreate(event: *mut Handle, flags: u32);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventSynchronize(event: Handle);
    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );

    cuStreamBeginCapture_v2(stream: Handle, mode: u32);
    cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    cuGraphCreate(graph: *mut Handle, flags: u32);
    cuGraphAddKernelNode(node: *mut Handle, graph: Handle, after: *const Handle, count: u64, kernel: *const KernelNode);
    cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, kernel: *const KernelNode);
    cuGraphLaunch(executable: Handle, stream: Handle);

    cudaRuntimeGetVersion(version: *mut i32);
    cudaSetDevice(device: i32);
    cudaMalloc(pointer: *mut *mut c_void, bytes: u64);
    cudaMemcpy(to: *mut c_void, from: *const c_void, bytes: u64, kind: u32);
    cudaDeviceSynchronize();
    cudaFree(pointer: *mut c_void);
}
