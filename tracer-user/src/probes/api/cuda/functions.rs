//! The main table of CUDA's functions. To trace another, add it to a line with the same arguments, or add a line.

use gputrace_ebpf::plan::slot::*;

use super::errors::{NO_GPU, NOT_IN_IMAGE};
use crate::arch::{Arch, Native};
use crate::probes::api::{
    Direction::*,
    Found, HandleKind, HandleOp,
    Kind::*,
    Route::*,
    Space::*,
    arguments::*,
    layouts,
    slots::*,
    table::{Table, Trait::*, pointed_to},
};

pub(super) fn declare(table: &mut Table) {
    memory(table);
    arrays(table);
    runtime_copies(table);
    driver_copies(table);
    fills(table);
    kernels(table);
    super::graphs::declare(table);
    handles(table);
    devices(table);
    plain(table);
}

/// A `cudaExtent` by value, and further arguments. `position` counts the parameters before it. Where it goes on the
/// stack, it begins at `stack_word`, and the next parameter is at `next_word`. `rest` is given that parameter's word.
fn extent(position: u8, stack_word: u8, next_word: u8, rest: impl Fn(u8) -> Vec<Argument>) -> Vec<Argument> {
    if Native::PASSES_LARGE_STRUCTS_BY_POINTER {
        return pointed_to(position, layouts::EXTENT, &rest(position + 1));
    }
    let members = layouts::EXTENT.iter().zip(stack_word..).map(|((slot, _), word)| long(*slot, word));
    members.chain(rest(next_word)).collect()
}

#[rustfmt::skip]
fn memory(table: &mut Table) {
    let block = [out(HANDLE, 0), long(WIDTH, 1)];
    table.row("cudaMalloc", Alloc(Device), &block);
    table.row("cuMemAlloc_v2", Alloc(Device), &block).and_legacy();
    table.row("cudaMallocAsync cuMemAllocAsync", AllocPooled, &[out(HANDLE, 0), long(WIDTH, 1), stream(2)]).with(Queued);
    table.row("cudaMallocFromPoolAsync cuMemAllocFromPoolAsync", AllocPooled, &[out(HANDLE, 0), long(WIDTH, 1), long(POOL, 2), stream(3)]).with(Queued);
    table.row("cudaMallocManaged cuMemAllocManaged", Alloc(Managed), &block);
    table.row("cudaMallocHost cudaHostAlloc cuMemAllocHost_v2 cuMemHostAlloc", Alloc(Pinned), &block);
    table.row("cuMemAllocHost", Alloc(Pinned), &[out(HANDLE, 0), int(WIDTH, 1)]);
    table.row("cudaHostRegister cuMemHostRegister cuMemHostRegister_v2", Alloc(Pinned), &[long(HANDLE, 0), long(WIDTH, 1)]);

    let pitched = [out(HANDLE, 0), out(PITCH, 1), long(WIDTH, 2), long(HEIGHT, 3)];
    table.row("cudaMallocPitch", Alloc(Device), &pitched);
    table.row("cuMemAllocPitch_v2", Alloc(Device), &pitched).and_legacy();
    let pitch = out_member(PITCH, 0, layouts::PITCH_OF_PITCHED_PTR);
    table.row("cudaMalloc3D", Alloc(Device), &[vec![out(HANDLE, 0), pitch], extent(1, 6, 1, |_| vec![])].concat());

    table.row("cudaFree cudaFreeHost cudaHostUnregister cuMemFreeHost cuMemHostUnregister", Free, &[long(HANDLE, 0)]);
    table.row("cudaFreeAsync cuMemFreeAsync", Free, &[long(HANDLE, 0), stream(1)]).with(Queued);
    table.row("cuMemFree_v2", Free, &[long(HANDLE, 0)]).and_legacy();
}

#[rustfmt::skip]
fn arrays(table: &mut Table) {
    let array = out(HANDLE, 0);
    let runtime = |rest: &[Argument]| pointed_to(1, layouts::CHANNEL_FORMAT, &[&[array], rest].concat());
    table.row("cudaMallocArray", AllocArray, &runtime(&[long(WIDTH, 2), long(HEIGHT, 3), int(ARRAY_FLAGS, 4)]));
    table.row("cudaMalloc3DArray", AllocArray, &runtime(&extent(2, 6, 2, |next| vec![int(ARRAY_FLAGS, next)])));
    table.row("cudaMallocMipmappedArray", AllocArray, &runtime(&extent(2, 6, 2, |next| vec![int(LEVELS, next), int(ARRAY_FLAGS, next + 1)])));
    table.row("cuArrayCreate_v2", AllocArray, &pointed_to(1, layouts::ARRAY, &[array]));
    table.row("cuArrayCreate", AllocArray, &pointed_to(1, layouts::ARRAY_V1, &[array]));
    table.row("cuArray3DCreate_v2", AllocArray, &pointed_to(1, layouts::ARRAY_3D, &[array]));
    table.row("cuArray3DCreate", AllocArray, &pointed_to(1, layouts::ARRAY_3D_V1, &[array]));
    table.row("cuMipmappedArrayCreate", AllocArray, &pointed_to(1, layouts::ARRAY_3D, &[array, int(LEVELS, 2)]));
    table.row("cudaFreeArray cudaFreeMipmappedArray cuArrayDestroy cuMipmappedArrayDestroy", FreeArray, &[long(HANDLE, 0)]);
}

#[rustfmt::skip]
fn runtime_copies(table: &mut Table) {
    let copy = Copy(CopyKind);
    table.row("cudaMemcpy", copy, &[long(DST, 0), long(SRC, 1), long(WIDTH, 2), int(KIND, 3), stream(4)]).and_queued("cudaMemcpyAsync");
    table.row("cudaMemcpyWithAttributesAsync cuMemcpyWithAttributesAsync", copy, &[long(DST, 0), long(SRC, 1), long(WIDTH, 2), stream(4)]).with(Queued);
    table.row("cudaMemcpyToSymbol", copy, &[long(SRC, 1), long(WIDTH, 2), int(KIND, 4), stream(5)]).and_queued("cudaMemcpyToSymbolAsync");
    table.row("cudaMemcpyFromSymbol", copy, &[long(DST, 0), long(WIDTH, 2), int(KIND, 4), stream(5)]).and_queued("cudaMemcpyFromSymbolAsync");
    table.row("cudaMemcpyToArray", copy, &[long(SRC, 3), long(WIDTH, 4), int(KIND, 5), stream(6)]).and_queued("cudaMemcpyToArrayAsync");
    table.row("cudaMemcpyFromArray", copy, &[long(DST, 0), long(WIDTH, 4), int(KIND, 5), stream(6)]).and_queued("cudaMemcpyFromArrayAsync");
    table.row("cudaMemcpyArrayToArray", Copy(Fixed(DtoD)), &[long(WIDTH, 6)]);
    table.row("cudaMemcpyPeer", Copy(Fixed(PtoP)), &[int(DST_DEVICE, 1), int(SRC_DEVICE, 3), long(WIDTH, 4), stream(5)]).and_queued("cudaMemcpyPeerAsync");

    table.row("cudaMemcpy2D", copy, &[long(DST, 0), long(SRC, 2), long(WIDTH, 4), long(HEIGHT, 5), int(KIND, 6), stream(7)]).and_queued("cudaMemcpy2DAsync");
    table.row("cudaMemcpy2DToArray", copy, &[long(SRC, 3), long(WIDTH, 5), long(HEIGHT, 6), int(KIND, 7), stream(8)]).and_queued("cudaMemcpy2DToArrayAsync");
    table.row("cudaMemcpy2DFromArray", copy, &[long(DST, 0), long(WIDTH, 5), long(HEIGHT, 6), int(KIND, 7), stream(8)]).and_queued("cudaMemcpy2DFromArrayAsync");
    table.row("cudaMemcpy2DArrayToArray", Copy(Fixed(DtoD)), &[long(WIDTH, 6), long(HEIGHT, 7)]);
    table.row("cudaMemcpy3D", copy, &pointed_to(0, layouts::RUNTIME_COPY_3D, &[stream(1)])).and_queued("cudaMemcpy3DAsync");
    table.row("cudaMemcpy3DPeer", Copy(Fixed(PtoP)), &pointed_to(0, layouts::RUNTIME_COPY_3D_PEER, &[stream(1)])).and_queued("cudaMemcpy3DPeerAsync");

    // CUDA 12 and 13 differ only in later arguments of the batches, and the two layers not at all.
    let batch = [each(DST, 0), each(SRC, 1), each(WIDTH, 2), long(COUNT, 3)];
    table.row("cudaMemcpyBatchAsync cuMemcpyBatchAsync cuMemcpyBatchAsync_v2", copy, &batch).with(Queued).with(UnreadStream);
    let ops = layouts::BATCH_OP.iter().map(|(slot, at)| each_member(*slot, 1, *at, layouts::BATCH_OP_SIZE));
    let batch: Vec<_> = ops.chain([long(COUNT, 0)]).collect();
    table.row("cudaMemcpy3DBatchAsync cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_v2", Copy(Operands), &batch).with(Queued).with(UnreadStream);
    let op = pointed_to(0, layouts::BATCH_OP, &[stream(2)]);
    table.row("cudaMemcpy3DWithAttributesAsync cuMemcpy3DWithAttributesAsync", Copy(Operands), &op).with(Queued);
}

#[rustfmt::skip]
fn driver_copies(table: &mut Table) {
    table.row("cuMemcpy", Copy(CopyKind), &[long(DST, 0), long(SRC, 1), long(WIDTH, 2), stream(3)]).and_queued("cuMemcpyAsync");
    table.row("cuMemcpyPeer", Copy(Fixed(PtoP)), &[long(DST, 0), long(SRC, 2), long(WIDTH, 4), stream(5)]).and_queued("cuMemcpyPeerAsync");
    table.row("cuMemcpyHtoD_v2", Copy(Fixed(HtoD)), &[long(SRC, 1), long(WIDTH, 2), stream(3)]).and_queued("cuMemcpyHtoDAsync_v2").and_legacy();
    table.row("cuMemcpyDtoH_v2", Copy(Fixed(DtoH)), &[long(DST, 0), long(WIDTH, 2), stream(3)]).and_queued("cuMemcpyDtoHAsync_v2").and_legacy();
    table.row("cuMemcpyDtoD_v2", Copy(Fixed(DtoD)), &[long(DST, 0), long(SRC, 1), long(WIDTH, 2), stream(3)]).and_queued("cuMemcpyDtoDAsync_v2").and_legacy();
    table.row("cuMemcpyHtoA_v2", Copy(Fixed(HtoD)), &[long(SRC, 2), long(WIDTH, 3), stream(4)]).and_queued("cuMemcpyHtoAAsync_v2").and_legacy();
    table.row("cuMemcpyAtoH_v2", Copy(Fixed(DtoH)), &[long(DST, 0), long(WIDTH, 3), stream(4)]).and_queued("cuMemcpyAtoHAsync_v2").and_legacy();
    table.row("cuMemcpyDtoA_v2 cuMemcpyAtoD_v2", Copy(Fixed(DtoD)), &[long(WIDTH, 3)]).and_legacy();
    table.row("cuMemcpyAtoA_v2", Copy(Fixed(DtoD)), &[long(WIDTH, 4)]).and_legacy();

    let typed = Copy(MemoryTypes);
    table.row("cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2", typed, &pointed_to(0, layouts::COPY_2D, &[stream(1)])).and_queued("cuMemcpy2DAsync_v2");
    table.row("cuMemcpy2D cuMemcpy2DUnaligned", typed, &pointed_to(0, layouts::COPY_2D_V1, &[stream(1)])).and_queued("cuMemcpy2DAsync");
    table.row("cuMemcpy3D_v2", typed, &pointed_to(0, layouts::COPY_3D, &[stream(1)])).and_queued("cuMemcpy3DAsync_v2");
    table.row("cuMemcpy3D", typed, &pointed_to(0, layouts::COPY_3D_V1, &[stream(1)])).and_queued("cuMemcpy3DAsync");
    table.row("cuMemcpy3DPeer", Copy(Fixed(PtoP)), &pointed_to(0, layouts::COPY_3D_PEER, &[stream(1)])).and_queued("cuMemcpy3DPeerAsync");
}

#[rustfmt::skip]
fn fills(table: &mut Table) {
    let (line, plane) = ([long(WIDTH, 2), stream(3)], [long(WIDTH, 3), long(HEIGHT, 4), stream(5)]);
    table.row("cudaMemset", Fill(1), &line).and_queued("cudaMemsetAsync");
    table.row("cudaMemset2D", Fill(1), &plane).and_queued("cudaMemset2DAsync");
    // A `cudaPitchedPtr` by value comes first.
    table.row("cudaMemset3D", Fill(1), &extent(2, 10, 1, |next| vec![stream(next)])).and_queued("cudaMemset3DAsync");
    table.row("cuMemsetD8_v2", Fill(1), &line).and_queued("cuMemsetD8Async").and_legacy();
    table.row("cuMemsetD16_v2", Fill(2), &line).and_queued("cuMemsetD16Async").and_legacy();
    table.row("cuMemsetD32_v2", Fill(4), &line).and_queued("cuMemsetD32Async").and_legacy();
    table.row("cuMemsetD2D8_v2", Fill(1), &plane).and_queued("cuMemsetD2D8Async").and_legacy();
    table.row("cuMemsetD2D16_v2", Fill(2), &plane).and_queued("cuMemsetD2D16Async").and_legacy();
    table.row("cuMemsetD2D32_v2", Fill(4), &plane).and_queued("cuMemsetD2D32Async").and_legacy();
}

#[rustfmt::skip]
fn kernels(table: &mut Table) {
    let launch = [
        long(HANDLE, 0),
        int(GRID[0], 1), high_int(GRID[1], 1), int(GRID[2], 2),
        int(BLOCK[0], 3), high_int(BLOCK[1], 3), int(BLOCK[2], 4),
        long(SHARED, 6), stream(7),
    ];
    table.row("cudaLaunchKernel cudaLaunchCooperativeKernel", Launch, &launch);
    table.row("__cudaLaunchKernel", Launch, &launch).with(Forwarder);
    table.row("cuLaunchKernel cuLaunchCooperativeKernel", Launch, &[
        long(HANDLE, 0),
        int(GRID[0], 1), int(GRID[1], 2), int(GRID[2], 3),
        int(BLOCK[0], 4), int(BLOCK[1], 5), int(BLOCK[2], 6),
        int(SHARED, 7), stream(8),
    ]);
    // The kernel's handle must be the first argument listed, since the BPF programs look for it there.
    let extended = |config| [vec![long(HANDLE, 1)], pointed_to(0, config, &[])].concat();
    table.row("cudaLaunchKernelExC", Launch, &extended(layouts::RUNTIME_LAUNCH));
    table.row("cuLaunchKernelEx", Launch, &extended(layouts::DRIVER_LAUNCH));

    let head = IMAGE_HEAD.into_iter().zip(layouts::IMAGE_HEAD_OFFSETS).map(|(slot, offset)| element(slot, 1, offset / 8));
    let image: Vec<_> = [out(HANDLE, 0), long(IMAGE, 1)].into_iter().chain(head).collect();
    let file = [out(HANDLE, 0), long(NAMED_BY, 1)];
    table.row("cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary", LoadImage, &image).expecting(NOT_IN_IMAGE);
    table.row("cuLibraryLoadData cudaLibraryLoadData", LoadImage, &image).with(LoadsLibrary).expecting(NOT_IN_IMAGE);
    table.row("cuModuleLoad", LoadImage, &file).expecting(NOT_IN_IMAGE);
    table.row("cuLibraryLoadFromFile cudaLibraryLoadFromFile", LoadImage, &file).with(LoadsLibrary).expecting(NOT_IN_IMAGE);

    table.row("__cudaRegisterFunction", Register, &[long(HANDLE, 1), long(NAMED_BY, 3)]).with(Internal);
    table.row("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel", LookUp, &[out(HANDLE, 0), long(MODULE, 1), long(NAMED_BY, 2)]).expecting(NOT_IN_IMAGE);
    table.row("__cudaGetKernel", Alias, &[out(HANDLE, 0), long(NAMED_BY, 1)]).with(Internal);
    table.row("cudaGetKernel cudaGetFuncBySymbol cuKernelGetFunction", Alias, &[out(HANDLE, 0), long(NAMED_BY, 1)]);

    let listed = KERNELS.into_iter().zip(0..).map(|(slot, index)| out_element(slot, 0, index));
    let listed: Vec<_> = listed.chain([int(ROOM, 1), long(MODULE, 2)]).collect();
    table.row("cuLibraryEnumerateKernels cudaLibraryEnumerateKernels cuModuleEnumerateFunctions", Find(Found::Kernels), &listed).expecting(NOT_IN_IMAGE);
    table.row("cuLibraryGetModule", Find(Found::Module), &[out(HANDLE, 0), long(MODULE, 1)]).expecting(NOT_IN_IMAGE);
    table.row("cuKernelGetName cuFuncGetName", Find(Found::Name), &[out(NAMED_BY, 0), long(HANDLE, 1)]);
}

#[rustfmt::skip]
fn handles(table: &mut Table) {
    use {HandleKind::*, HandleOp::*};

    let (made, given) = (&[out(HANDLE, 0)], &[long(HANDLE, 0)]);
    table.row("cudaStreamCreate cudaStreamCreateWithFlags cudaStreamCreateWithPriority", Handle(Stream, Create), made);
    table.row("cuStreamCreate cuStreamCreateWithPriority", Handle(Stream, Create), made);
    table.row("cudaExecutionCtxStreamCreate cuGreenCtxStreamCreate", Handle(Stream, Create), made);
    table.row("cudaStreamDestroy cuStreamDestroy cuStreamDestroy_v2", Handle(Stream, Release), given);
    table.row("cudaEventCreate cudaEventCreateWithFlags cuEventCreate", Handle(Event, Create), made);
    table.row("cudaIpcOpenEventHandle cuIpcOpenEventHandle", Handle(Event, Create), made);
    table.row("cudaEventDestroy cuEventDestroy cuEventDestroy_v2", Handle(Event, Release), given);
    table.row("cuModuleUnload", Handle(Module, Release), given).with(TearsDown).expecting(NOT_IN_IMAGE);
    table.row("cuLibraryUnload", Handle(Library, Release), given).with(TearsDown).expecting(NOT_IN_IMAGE);
    table.row("cudaLibraryUnload", Handle(Library, Release), given).expecting(NOT_IN_IMAGE);
}

#[rustfmt::skip]
fn devices(table: &mut Table) {
    table.row("cudaSetDevice", SetDevice, &[int(DEVICE, 0)]);
    table.row("cudaDeviceReset cudaThreadExit", Reset, &[]);
    table.row("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2", Reset, &[int(DEVICE, 0)]);
    table.row("cuDevicePrimaryCtxRetain", RetainPrimaryContext, &[out(HANDLE, 0), int(DEVICE, 1)]);
    table.row("cuCtxCreate cuCtxCreate_v2", CreateContext, &[out(HANDLE, 0), int(DEVICE, 2)]);
    table.row("cuCtxCreate_v3", CreateContext, &[out(HANDLE, 0), int(DEVICE, 4)]);
    table.row("cuCtxCreate_v4", CreateContext, &[out(HANDLE, 0), int(DEVICE, 3)]);
    // A green context is a part of the primary one, which it retains.
    table.row("cuGreenCtxCreate", RetainPrimaryContext, &[out(HANDLE, 0), int(DEVICE, 2)]);
    table.row("cuCtxFromGreenCtx", ConvertContext, &[out(HANDLE, 0), long(GREEN_CONTEXT, 1)]);
    table.row("cuCtxDestroy cuCtxDestroy_v2", DestroyContext, &[long(HANDLE, 0)]);
    table.row("cuCtxSetCurrent", SetContext, &[long(HANDLE, 0)]);
    table.row("cuCtxPushCurrent cuCtxPushCurrent_v2", PushContext, &[long(HANDLE, 0)]);
    table.row("cuCtxPopCurrent cuCtxPopCurrent_v2", PopContext, &[]);
}

#[rustfmt::skip]
fn plain(table: &mut Table) {
    table.row("cudaGetDeviceCount cuInit cuDeviceGetCount", Plain, &[]).expecting(NO_GPU);
    table.row("cudaInitDevice cuGreenCtxDestroy", Plain, &[]);
    table.row("cudaDeviceSynchronize cudaThreadSynchronize cudaExecutionCtxSynchronize", Plain, &[]).with(Waits);
    table.row("cuCtxSynchronize cuCtxSynchronize_v2", Plain, &[]).with(Waits);
    table.row("cudaEventSynchronize cuEventSynchronize", Plain, &[]).with(WaitsForEvents);
    table.row("cudaLaunchHostFunc cudaLaunchHostFunc_v2 cudaStreamAddCallback", Plain, &[]);
    table.row("cuLaunchHostFunc cuLaunchHostFunc_v2 cuStreamAddCallback cuStreamBatchMemOp cuStreamBatchMemOp_v2", Plain, &[]);
    table.row("cuStreamWriteValue32 cuStreamWriteValue32_v2 cuStreamWriteValue64 cuStreamWriteValue64_v2", Plain, &[]);
    table.row("cuStreamWaitValue32 cuStreamWaitValue32_v2 cuStreamWaitValue64 cuStreamWaitValue64_v2", Plain, &[]);
    table.row("cudaStreamSynchronize cuStreamSynchronize", Plain, &[stream(0)]).with(Waits);
    table.row("cudaEventQuery cudaStreamQuery cuEventQuery cuStreamQuery", Poll, &[]);
}
