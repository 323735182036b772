//! OpenCL. Its functions are probed in the ICD loader alone, through which every call passes once.

use gputrace_ebpf::plan::{returns, slot::*};

use super::{
    Direction::*,
    HandleKind, HandleOp, KernelKind,
    Kind::*,
    Layer,
    MemoryKind::{FreeEach, Release, Retain, View},
    Route::*,
    Space::Managed,
    arguments::*,
    library::{Errors, Library, Linkage},
    slots::*,
    table::{
        Table,
        Trait::{Void, Waits, WaitsForEvents},
    },
};

/// What the loader's soname starts with. A Python wheel's own copy has a hash after it.
const LOADER_NAME: &str = "libOpenCL";
/// What the soname of OpenCL's ICD loader starts with.
pub const LOADER: &[u8] = LOADER_NAME.as_bytes();

pub(super) const OPENCL: Library = Library {
    layer: Layer::OpenCl,
    files: &[LOADER_NAME],
    prefixes: &[b"cl"],
    // A vendor's library may export OpenCL's functions too, and the loader jumps to them.
    linkage: Linkage::OwnFiles,
    always_queues: true,
    results: returns::HANDLE,
    errors: Errors { prefix: "CL_", names: ERRORS, expected: &[] },
    functions: declare,
    ..Library::DEFAULT
};

#[rustfmt::skip]
fn declare(table: &mut Table) {
    // A function that returns a handle stores its error code through its last argument.
    let (made, given, code) = (result(HANDLE), long(HANDLE, 0), |word| long(STATUS_AT, word));
    // A command stores an event through a pointer, unless that is null.
    let event = |word| out(EVENT, word);
    table.row("clCreateBuffer", AllocCounted, &[made, long(MEMORY_FLAGS, 1), long(WIDTH, 2), code(4)]);
    table.row("clCreateBufferWithProperties", AllocCounted, &[made, long(MEMORY_FLAGS, 2), long(WIDTH, 3), code(5)]);
    table.row("clCreateImage", AllocCounted, &[made, long(MEMORY_FLAGS, 1), code(5)]);
    table.row("clCreateImageWithProperties", AllocCounted, &[made, long(MEMORY_FLAGS, 2), code(6)]);
    table.row("clCreateImage2D", AllocCounted, &[made, long(MEMORY_FLAGS, 1), code(7)]);
    table.row("clCreateImage3D", AllocCounted, &[made, long(MEMORY_FLAGS, 1), code(9)]);
    table.row("clCreateSubBuffer", Memory(View), &[made, long(PARENT, 0), code(4)]);
    table.row("clRetainMemObject", Memory(Retain), &[given]);
    table.row("clReleaseMemObject", Memory(Release), &[given]);
    table.row("clSVMAlloc", Alloc(Managed), &[made, long(WIDTH, 2)]);
    table.row("clSVMFree", Free, &[long(HANDLE, 1)]).with(Void);
    table.row("clEnqueueSVMFree", Memory(FreeEach), &[int(WIDTH, 1), element(HANDLE, 2, 0), long(CALLBACK, 3), event(7)]);

    let blocking = int(BLOCKING, 2);
    let region = [element(WIDTH, 5, 0), element(HEIGHT, 5, 1), element(DEPTH, 5, 2)];
    table.row("clEnqueueWriteBuffer", Copy(Fixed(HtoD)), &[blocking, long(WIDTH, 4), event(8)]);
    table.row("clEnqueueReadBuffer", Copy(Fixed(DtoH)), &[blocking, long(WIDTH, 4), event(8)]);
    table.row("clEnqueueCopyBuffer", Copy(Fixed(DtoD)), &[long(WIDTH, 5), event(8)]);
    table.row("clEnqueueWriteBufferRect", Copy(Fixed(HtoD)), &[&region[..], &[blocking, event(13)]].concat());
    table.row("clEnqueueReadBufferRect", Copy(Fixed(DtoH)), &[&region[..], &[blocking, event(13)]].concat());
    table.row("clEnqueueCopyBufferRect", Copy(Fixed(DtoD)), &[&region[..], &[event(12)]].concat());
    table.row("clEnqueueSVMMemcpy", Copy(CopyKind), &[int(BLOCKING, 1), long(DST, 2), long(SRC, 3), long(WIDTH, 4), event(7)]);
    table.row("clEnqueueFillBuffer", Fill(1), &[long(WIDTH, 5), event(8)]);
    table.row("clEnqueueSVMMemFill", Fill(1), &[long(WIDTH, 4), event(7)]);
    table.row("clEnqueueMapBuffer", Plain, &[made, code(9), event(8)]);
    table.row("clEnqueueUnmapMemObject", Plain, &[event(5)]);
    table.row("clEnqueueSVMMap", Plain, &[event(7)]);
    table.row("clEnqueueSVMUnmap", Plain, &[event(4)]);
    table.row("clEnqueueMarkerWithWaitList clEnqueueBarrierWithWaitList", Plain, &[event(3)]);

    let [create, retain, release] = [HandleOp::Create, HandleOp::Retain, HandleOp::Release];
    table.row("clCreateCommandQueue clCreateCommandQueueWithProperties", Handle(HandleKind::Queue, create), &[made, code(3)]);
    table.row("clRetainCommandQueue", Handle(HandleKind::Queue, retain), &[given]);
    table.row("clReleaseCommandQueue", Handle(HandleKind::Queue, release), &[given]);
    table.row("clCreateProgramWithIL", Handle(HandleKind::Program, create), &[made, code(3)]);
    table.row("clCreateProgramWithSource clCreateProgramWithBuiltInKernels", Handle(HandleKind::Program, create), &[made, code(4)]);
    table.row("clCreateProgramWithBinary", Handle(HandleKind::Program, create), &[made, code(6)]);
    table.row("clLinkProgram", Handle(HandleKind::Program, create), &[made, code(8)]);
    table.row("clRetainProgram", Handle(HandleKind::Program, retain), &[given]);
    table.row("clReleaseProgram", Handle(HandleKind::Program, release), &[given]);
    table.row("clCreateUserEvent", Handle(HandleKind::Event, create), &[made, code(1)]);
    table.row("clRetainEvent", Handle(HandleKind::Event, retain), &[given]);
    table.row("clReleaseEvent", Handle(HandleKind::Event, release), &[given]);

    table.row("clCreateKernel", OpenClKernel(KernelKind::Create), &[made, long(NAMED_BY, 1), code(2)]);
    table.row("clCloneKernel", OpenClKernel(KernelKind::Clone), &[made, long(PARENT, 0), code(1)]);
    table.row("clGetKernelInfo", OpenClKernel(KernelKind::Describe), &[given, int(ATTRIBUTE, 1), long(NAMED_BY, 3)]);
    table.row("clRetainKernel", OpenClKernel(KernelKind::Retain), &[given]);
    table.row("clReleaseKernel", OpenClKernel(KernelKind::Release), &[given]);
    // The sizes past the last dimension are whatever follows the arrays.
    table.row("clEnqueueNDRangeKernel", Launch, &[
        long(HANDLE, 1), int(DIMENSIONS, 2),
        element(GRID[0], 4, 0), element(GRID[1], 4, 1), element(GRID[2], 4, 2),
        element(BLOCK[0], 5, 0), element(BLOCK[1], 5, 1), element(BLOCK[2], 5, 2),
        event(8),
    ]);
    table.row("clEnqueueTask", Launch, &[long(HANDLE, 1), event(4)]);
    table.row("clFinish", Plain, &[]).with(Waits);
    table.row("clWaitForEvents", Plain, &[]).with(WaitsForEvents);
    table.row("clFlush clBuildProgram", Plain, &[]);
}

/// As of OpenCL 3.0, without their `CL_`. A test checks them against Khronos's header.
const ERRORS: &str = "
    -1:DEVICE_NOT_FOUND -2:DEVICE_NOT_AVAILABLE -3:COMPILER_NOT_AVAILABLE -4:MEM_OBJECT_ALLOCATION_FAILURE
    -5:OUT_OF_RESOURCES -6:OUT_OF_HOST_MEMORY -7:PROFILING_INFO_NOT_AVAILABLE -8:MEM_COPY_OVERLAP
    -9:IMAGE_FORMAT_MISMATCH -10:IMAGE_FORMAT_NOT_SUPPORTED -11:BUILD_PROGRAM_FAILURE -12:MAP_FAILURE
    -13:MISALIGNED_SUB_BUFFER_OFFSET -14:EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST -15:COMPILE_PROGRAM_FAILURE
    -16:LINKER_NOT_AVAILABLE -17:LINK_PROGRAM_FAILURE -18:DEVICE_PARTITION_FAILED -19:KERNEL_ARG_INFO_NOT_AVAILABLE
    -30:INVALID_VALUE -31:INVALID_DEVICE_TYPE -32:INVALID_PLATFORM -33:INVALID_DEVICE -34:INVALID_CONTEXT
    -35:INVALID_QUEUE_PROPERTIES -36:INVALID_COMMAND_QUEUE -37:INVALID_HOST_PTR -38:INVALID_MEM_OBJECT
    -39:INVALID_IMAGE_FORMAT_DESCRIPTOR -40:INVALID_IMAGE_SIZE -41:INVALID_SAMPLER -42:INVALID_BINARY
    -43:INVALID_BUILD_OPTIONS -44:INVALID_PROGRAM -45:INVALID_PROGRAM_EXECUTABLE -46:INVALID_KERNEL_NAME
    -47:INVALID_KERNEL_DEFINITION -48:INVALID_KERNEL -49:INVALID_ARG_INDEX -50:INVALID_ARG_VALUE -51:INVALID_ARG_SIZE
    -52:INVALID_KERNEL_ARGS -53:INVALID_WORK_DIMENSION -54:INVALID_WORK_GROUP_SIZE -55:INVALID_WORK_ITEM_SIZE
    -56:INVALID_GLOBAL_OFFSET -57:INVALID_EVENT_WAIT_LIST -58:INVALID_EVENT -59:INVALID_OPERATION
    -60:INVALID_GL_OBJECT -61:INVALID_BUFFER_SIZE -62:INVALID_MIP_LEVEL -63:INVALID_GLOBAL_WORK_SIZE
    -64:INVALID_PROPERTY -65:INVALID_IMAGE_DESCRIPTOR -66:INVALID_COMPILER_OPTIONS -67:INVALID_LINKER_OPTIONS
    -68:INVALID_DEVICE_PARTITION_COUNT -69:INVALID_PIPE_SIZE -70:INVALID_DEVICE_QUEUE -71:INVALID_SPEC_ID
    -72:MAX_SIZE_RESTRICTION_EXCEEDED";
