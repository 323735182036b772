//! The rows. To trace another function, add it to a line with the same arguments, or add a line.

use gputrace_ebpf::plan::slot::*;

use super::{
    Direction::*,
    Found,
    Kind::{self, *},
    Route::*,
    Space::*,
    arguments::*,
    layouts::{self, Layout},
    slots::*,
};

/// Takes symbols separated by spaces, and the kind and arguments that they share.
pub type Declare<'a> = &'a mut dyn FnMut(&'static str, Kind, &[Argument]);

pub fn declare(row: Declare) {
    memory(row);
    arrays(row);
    runtime_copies(row);
    driver_copies(row);
    fills(row);
    kernels(row);
    super::graphs::declare(row);
    super::handles::declare(row);
    devices(row);
    plain(row);
}

/// A struct passed by pointer, and further arguments.
pub(super) fn pointed_to(word: u8, layout: Layout, rest: &[Argument]) -> Vec<Argument> {
    layout.iter().map(|(slot, at)| member(*slot, word, *at)).chain(rest.iter().copied()).collect()
}

/// Declares `_v2` functions and their unsuffixed forerunners, whose sizes and device pointers have 32 bits.
fn with_legacy(row: Declare, symbols: &'static str, kind: Kind, arguments: &[Argument]) {
    row(symbols, kind, arguments);
    // The ends of a copy are left out: which of them has 32 bits varies.
    let is_end = |argument: &&Argument| matches!((kind, argument.fetch.slot), (Copy(_), DST | SRC));
    let narrow = |argument: &Argument| if argument.fetch.slot == STREAM { *argument } else { argument.narrow() };
    let narrow: Vec<_> = arguments.iter().filter(|argument| !is_end(argument)).map(narrow).collect();
    for legacy in symbols.split_whitespace().filter_map(|symbol| symbol.strip_suffix("_v2")) {
        row(legacy, kind, &narrow);
    }
}

#[rustfmt::skip]
fn memory(row: Declare) {
    let block = [out(HANDLE, 0), long(WIDTH, 1)];
    row("cudaMalloc", Alloc(Device), &block);
    with_legacy(row, "cuMemAlloc_v2", Alloc(Device), &block);
    row("cudaMallocAsync cuMemAllocAsync", AllocPooled, &[out(HANDLE, 0), long(WIDTH, 1), stream(2)]);
    row("cudaMallocFromPoolAsync cuMemAllocFromPoolAsync", AllocPooled, &[out(HANDLE, 0), long(WIDTH, 1), long(POOL, 2), stream(3)]);
    row("cudaMallocManaged cuMemAllocManaged", Alloc(Managed), &block);
    row("cudaMallocHost cudaHostAlloc cuMemAllocHost_v2 cuMemHostAlloc", Alloc(Pinned), &block);
    row("cuMemAllocHost", Alloc(Pinned), &[out(HANDLE, 0), int(WIDTH, 1)]);
    row("cudaHostRegister cuMemHostRegister cuMemHostRegister_v2", Alloc(Pinned), &[long(HANDLE, 0), long(WIDTH, 1)]);

    let pitched = [out(HANDLE, 0), out(PITCH, 1), long(WIDTH, 2), long(HEIGHT, 3)];
    row("cudaMallocPitch", Alloc(Device), &pitched);
    with_legacy(row, "cuMemAllocPitch_v2", Alloc(Device), &pitched);
    let pitch = out_member(PITCH, 0, layouts::PITCH_OF_PITCHED_PTR);
    row("cudaMalloc3D", Alloc(Device), &[out(HANDLE, 0), pitch, long(WIDTH, 6), long(HEIGHT, 7), long(DEPTH, 8)]);

    row("cudaFree cudaFreeHost cudaHostUnregister cuMemFreeHost cuMemHostUnregister", Free, &[long(HANDLE, 0)]);
    row("cudaFreeAsync cuMemFreeAsync", Free, &[long(HANDLE, 0), stream(1)]);
    with_legacy(row, "cuMemFree_v2", Free, &[long(HANDLE, 0)]);
}

#[rustfmt::skip]
fn arrays(row: Declare) {
    let array = out(HANDLE, 0);
    let runtime = |rest: &[Argument]| pointed_to(1, layouts::CHANNEL_FORMAT, &[&[array], rest].concat());
    let [width, height, depth] = [long(WIDTH, 6), long(HEIGHT, 7), long(DEPTH, 8)];
    row("cudaMallocArray", AllocArray, &runtime(&[long(WIDTH, 2), long(HEIGHT, 3), int(ARRAY_FLAGS, 4)]));
    row("cudaMalloc3DArray", AllocArray, &runtime(&[width, height, depth, int(ARRAY_FLAGS, 2)]));
    row("cudaMallocMipmappedArray", AllocArray, &runtime(&[width, height, depth, int(LEVELS, 2), int(ARRAY_FLAGS, 3)]));
    row("cuArrayCreate_v2", AllocArray, &pointed_to(1, layouts::ARRAY, &[array]));
    row("cuArrayCreate", AllocArray, &pointed_to(1, layouts::ARRAY_V1, &[array]));
    row("cuArray3DCreate_v2", AllocArray, &pointed_to(1, layouts::ARRAY_3D, &[array]));
    row("cuArray3DCreate", AllocArray, &pointed_to(1, layouts::ARRAY_3D_V1, &[array]));
    row("cuMipmappedArrayCreate", AllocArray, &pointed_to(1, layouts::ARRAY_3D, &[array, int(LEVELS, 2)]));
    row("cudaFreeArray cudaFreeMipmappedArray cuArrayDestroy cuMipmappedArrayDestroy", FreeArray, &[long(HANDLE, 0)]);
}

#[rustfmt::skip]
fn runtime_copies(row: Declare) {
    let copy = Copy(CopyKind);
    row("cudaMemcpy cudaMemcpyAsync", copy, &[long(DST, 0), long(SRC, 1), long(WIDTH, 2), int(KIND, 3), stream(4)]);
    row("cudaMemcpyWithAttributesAsync cuMemcpyWithAttributesAsync", copy, &[long(DST, 0), long(SRC, 1), long(WIDTH, 2), stream(4)]);
    row("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync", copy, &[long(SRC, 1), long(WIDTH, 2), int(KIND, 4), stream(5)]);
    row("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync", copy, &[long(DST, 0), long(WIDTH, 2), int(KIND, 4), stream(5)]);
    row("cudaMemcpyToArray cudaMemcpyToArrayAsync", copy, &[long(SRC, 3), long(WIDTH, 4), int(KIND, 5), stream(6)]);
    row("cudaMemcpyFromArray cudaMemcpyFromArrayAsync", copy, &[long(DST, 0), long(WIDTH, 4), int(KIND, 5), stream(6)]);
    row("cudaMemcpyArrayToArray", Copy(Fixed(DtoD)), &[long(WIDTH, 6)]);
    row("cudaMemcpyPeer cudaMemcpyPeerAsync", Copy(Fixed(PtoP)), &[int(DST_DEVICE, 1), int(SRC_DEVICE, 3), long(WIDTH, 4), stream(5)]);

    row("cudaMemcpy2D cudaMemcpy2DAsync", copy, &[long(DST, 0), long(SRC, 2), long(WIDTH, 4), long(HEIGHT, 5), int(KIND, 6), stream(7)]);
    row("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync", copy, &[long(SRC, 3), long(WIDTH, 5), long(HEIGHT, 6), int(KIND, 7), stream(8)]);
    row("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync", copy, &[long(DST, 0), long(WIDTH, 5), long(HEIGHT, 6), int(KIND, 7), stream(8)]);
    row("cudaMemcpy2DArrayToArray", Copy(Fixed(DtoD)), &[long(WIDTH, 6), long(HEIGHT, 7)]);
    row("cudaMemcpy3D cudaMemcpy3DAsync", copy, &pointed_to(0, layouts::RUNTIME_COPY_3D, &[stream(1)]));
    row("cudaMemcpy3DPeer cudaMemcpy3DPeerAsync", Copy(Fixed(PtoP)), &pointed_to(0, layouts::RUNTIME_COPY_3D_PEER, &[stream(1)]));

    // CUDA 12 and 13 differ only in later arguments of the batches, and the two layers not at all.
    let batch = [each(DST, 0), each(SRC, 1), each(WIDTH, 2), long(COUNT, 3)];
    row("cudaMemcpyBatchAsync cuMemcpyBatchAsync cuMemcpyBatchAsync_v2", copy, &batch);
    let ops = layouts::BATCH_OP.iter().map(|(slot, at)| each_member(*slot, 1, *at, layouts::BATCH_OP_SIZE));
    let batch: Vec<_> = ops.chain([long(COUNT, 0)]).collect();
    row("cudaMemcpy3DBatchAsync cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_v2", Copy(Operands), &batch);
    let op = pointed_to(0, layouts::BATCH_OP, &[stream(2)]);
    row("cudaMemcpy3DWithAttributesAsync cuMemcpy3DWithAttributesAsync", Copy(Operands), &op);
}

#[rustfmt::skip]
fn driver_copies(row: Declare) {
    row("cuMemcpy cuMemcpyAsync", Copy(CopyKind), &[long(DST, 0), long(SRC, 1), long(WIDTH, 2), stream(3)]);
    row("cuMemcpyPeer cuMemcpyPeerAsync", Copy(Fixed(PtoP)), &[long(DST, 0), long(SRC, 2), long(WIDTH, 4), stream(5)]);
    with_legacy(row, "cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2", Copy(Fixed(HtoD)), &[long(SRC, 1), long(WIDTH, 2), stream(3)]);
    with_legacy(row, "cuMemcpyDtoH_v2 cuMemcpyDtoHAsync_v2", Copy(Fixed(DtoH)), &[long(DST, 0), long(WIDTH, 2), stream(3)]);
    with_legacy(row, "cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2", Copy(Fixed(DtoD)), &[long(DST, 0), long(SRC, 1), long(WIDTH, 2), stream(3)]);
    with_legacy(row, "cuMemcpyHtoA_v2 cuMemcpyHtoAAsync_v2", Copy(Fixed(HtoD)), &[long(SRC, 2), long(WIDTH, 3), stream(4)]);
    with_legacy(row, "cuMemcpyAtoH_v2 cuMemcpyAtoHAsync_v2", Copy(Fixed(DtoH)), &[long(DST, 0), long(WIDTH, 3), stream(4)]);
    with_legacy(row, "cuMemcpyDtoA_v2 cuMemcpyAtoD_v2", Copy(Fixed(DtoD)), &[long(WIDTH, 3)]);
    with_legacy(row, "cuMemcpyAtoA_v2", Copy(Fixed(DtoD)), &[long(WIDTH, 4)]);

    let typed = Copy(MemoryTypes);
    row("cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2 cuMemcpy2DAsync_v2", typed, &pointed_to(0, layouts::COPY_2D, &[stream(1)]));
    row("cuMemcpy2D cuMemcpy2DUnaligned cuMemcpy2DAsync", typed, &pointed_to(0, layouts::COPY_2D_V1, &[stream(1)]));
    row("cuMemcpy3D_v2 cuMemcpy3DAsync_v2", typed, &pointed_to(0, layouts::COPY_3D, &[stream(1)]));
    row("cuMemcpy3D cuMemcpy3DAsync", typed, &pointed_to(0, layouts::COPY_3D_V1, &[stream(1)]));
    row("cuMemcpy3DPeer cuMemcpy3DPeerAsync", Copy(Fixed(PtoP)), &pointed_to(0, layouts::COPY_3D_PEER, &[stream(1)]));
}

#[rustfmt::skip]
fn fills(row: Declare) {
    let (line, plane) = ([long(WIDTH, 2), stream(3)], [long(WIDTH, 3), long(HEIGHT, 4), stream(5)]);
    row("cudaMemset cudaMemsetAsync", Fill(1), &line);
    row("cudaMemset2D cudaMemset2DAsync", Fill(1), &plane);
    // Its two structs go on the stack.
    row("cudaMemset3D cudaMemset3DAsync", Fill(1), &[long(WIDTH, 10), long(HEIGHT, 11), long(DEPTH, 12), stream(1)]);
    with_legacy(row, "cuMemsetD8_v2 cuMemsetD8Async", Fill(1), &line);
    with_legacy(row, "cuMemsetD16_v2 cuMemsetD16Async", Fill(2), &line);
    with_legacy(row, "cuMemsetD32_v2 cuMemsetD32Async", Fill(4), &line);
    with_legacy(row, "cuMemsetD2D8_v2 cuMemsetD2D8Async", Fill(1), &plane);
    with_legacy(row, "cuMemsetD2D16_v2 cuMemsetD2D16Async", Fill(2), &plane);
    with_legacy(row, "cuMemsetD2D32_v2 cuMemsetD2D32Async", Fill(4), &plane);
}

#[rustfmt::skip]
fn kernels(row: Declare) {
    row("cudaLaunchKernel __cudaLaunchKernel cudaLaunchCooperativeKernel", Launch, &[
        long(HANDLE, 0),
        int(GRID[0], 1), high_int(GRID[1], 1), int(GRID[2], 2),
        int(BLOCK[0], 3), high_int(BLOCK[1], 3), int(BLOCK[2], 4),
        long(SHARED, 6), stream(7),
    ]);
    row("cuLaunchKernel cuLaunchCooperativeKernel", Launch, &[
        long(HANDLE, 0),
        int(GRID[0], 1), int(GRID[1], 2), int(GRID[2], 3),
        int(BLOCK[0], 4), int(BLOCK[1], 5), int(BLOCK[2], 6),
        int(SHARED, 7), stream(8),
    ]);
    // The kernel comes first, where the programs look for it.
    let extended = |config| [vec![long(HANDLE, 1)], pointed_to(0, config, &[])].concat();
    row("cudaLaunchKernelExC", Launch, &extended(layouts::RUNTIME_LAUNCH));
    row("cuLaunchKernelEx", Launch, &extended(layouts::DRIVER_LAUNCH));

    let head = IMAGE_HEAD.into_iter().zip(layouts::IMAGE_HEAD_OFFSETS).map(|(slot, offset)| element(slot, 1, offset / 8));
    let image: Vec<_> = [out(HANDLE, 0), long(IMAGE, 1)].into_iter().chain(head).collect();
    row("cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuLibraryLoadData cudaLibraryLoadData", LoadImage, &image);
    row("cuModuleLoad cuLibraryLoadFromFile cudaLibraryLoadFromFile", LoadImage, &[out(HANDLE, 0), long(NAMED_BY, 1)]);

    row("__cudaRegisterFunction", Register, &[long(HANDLE, 1), long(NAMED_BY, 3)]);
    row("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel", LookUp, &[out(HANDLE, 0), long(MODULE, 1), long(NAMED_BY, 2)]);
    row("__cudaGetKernel cudaGetKernel cudaGetFuncBySymbol cuKernelGetFunction", Alias, &[out(HANDLE, 0), long(NAMED_BY, 1)]);

    let listed = KERNELS.into_iter().zip(0..).map(|(slot, index)| out_element(slot, 0, index));
    let listed: Vec<_> = listed.chain([int(ROOM, 1), long(MODULE, 2)]).collect();
    row("cuLibraryEnumerateKernels cudaLibraryEnumerateKernels cuModuleEnumerateFunctions", Find(Found::Kernels), &listed);
    row("cuLibraryGetModule", Find(Found::Module), &[out(HANDLE, 0), long(MODULE, 1)]);
    row("cuKernelGetName cuFuncGetName", Find(Found::Name), &[out(NAMED_BY, 0), long(HANDLE, 1)]);
}

#[rustfmt::skip]
fn devices(row: Declare) {
    row("cudaSetDevice", SetDevice, &[int(DEVICE, 0)]);
    row("cudaDeviceReset cudaThreadExit", Reset, &[]);
    row("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2", Reset, &[int(DEVICE, 0)]);
    row("cuDevicePrimaryCtxRetain", RetainPrimaryContext, &[out(HANDLE, 0), int(DEVICE, 1)]);
    row("cuCtxCreate cuCtxCreate_v2", CreateContext, &[out(HANDLE, 0), int(DEVICE, 2)]);
    row("cuCtxCreate_v3", CreateContext, &[out(HANDLE, 0), int(DEVICE, 4)]);
    row("cuCtxCreate_v4", CreateContext, &[out(HANDLE, 0), int(DEVICE, 3)]);
    // A green context is a part of the primary one, which it retains.
    row("cuGreenCtxCreate", RetainPrimaryContext, &[out(HANDLE, 0), int(DEVICE, 2)]);
    row("cuCtxFromGreenCtx", ConvertContext, &[out(HANDLE, 0), long(GREEN_CONTEXT, 1)]);
    row("cuCtxDestroy cuCtxDestroy_v2", DestroyContext, &[long(HANDLE, 0)]);
    row("cuCtxSetCurrent", SetContext, &[long(HANDLE, 0)]);
    row("cuCtxPushCurrent cuCtxPushCurrent_v2", PushContext, &[long(HANDLE, 0)]);
    row("cuCtxPopCurrent cuCtxPopCurrent_v2", PopContext, &[]);
}

fn plain(row: Declare) {
    for symbols in [
        "cudaGetDeviceCount cudaInitDevice cuInit cuDeviceGetCount cuGreenCtxDestroy",
        "cudaDeviceSynchronize cudaThreadSynchronize cudaEventSynchronize",
        "cudaExecutionCtxSynchronize cuCtxSynchronize cuCtxSynchronize_v2 cuEventSynchronize",
        "cudaLaunchHostFunc cudaLaunchHostFunc_v2 cudaStreamAddCallback",
        "cuLaunchHostFunc cuLaunchHostFunc_v2 cuStreamAddCallback cuStreamBatchMemOp cuStreamBatchMemOp_v2",
        "cuStreamWriteValue32 cuStreamWriteValue32_v2 cuStreamWriteValue64 cuStreamWriteValue64_v2",
        "cuStreamWaitValue32 cuStreamWaitValue32_v2 cuStreamWaitValue64 cuStreamWaitValue64_v2",
    ] {
        row(symbols, Plain, &[]);
    }
    row("cudaStreamSynchronize cuStreamSynchronize", Plain, &[stream(0)]);
    row("cudaEventQuery cudaStreamQuery cuEventQuery cuStreamQuery", Poll, &[]);
}
