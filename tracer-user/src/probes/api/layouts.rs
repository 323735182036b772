//! The members of CUDA's structs that probes read. A test checks each against NVIDIA's headers.

use gputrace_ebpf::plan::slot::*;

use super::slots::*;

#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// The C types that have this member at this offset, separated by commas.
    pub types: &'static str,
    pub name: &'static str,
    pub offset: u16,
    /// How many bytes are read at that offset.
    pub size: u8,
}

/// Members of one struct, each with the slot that it fills.
pub type Layout = &'static [(u8, Member)];

macro_rules! layout {
    ($layout:ident, $types:literal: $($slot:expr => $name:literal @ $offset:literal / $size:literal),+ $(,)?) => {
        pub const $layout: Layout = &[$(($slot, Member { types: $types, name: $name, offset: $offset, size: $size })),+];
    };
}

pub const PITCH_OF_PITCHED_PTR: Member = Member { types: "struct cudaPitchedPtr", name: "pitch", offset: 8, size: 8 };
/// The size of both types of [`BATCH_OP`].
pub const BATCH_OP_SIZE: u8 = 112;

pub(super) const EXTENT: Layout = &[
    (WIDTH, Member { types: "struct cudaExtent", name: "width", offset: 0, size: 8 }),
    (HEIGHT, Member { types: "struct cudaExtent", name: "height", offset: 8, size: 8 }),
    (DEPTH, Member { types: "struct cudaExtent", name: "depth", offset: 16, size: 8 }),
];

// Two channels' bit counts are read at a time.
layout!(CHANNEL_FORMAT, "struct cudaChannelFormatDesc":
    FORMAT => "x" @ 0 / 8, CHANNELS => "z" @ 8 / 8, CHANNEL_KIND => "f" @ 16 / 4);

layout!(ARRAY, "CUDA_ARRAY_DESCRIPTOR":
    WIDTH => "Width" @ 0 / 8, HEIGHT => "Height" @ 8 / 8, FORMAT => "Format" @ 16 / 4,
    CHANNELS => "NumChannels" @ 20 / 4);
layout!(ARRAY_V1, "CUDA_ARRAY_DESCRIPTOR_v1":
    WIDTH => "Width" @ 0 / 4, HEIGHT => "Height" @ 4 / 4, FORMAT => "Format" @ 8 / 4,
    CHANNELS => "NumChannels" @ 12 / 4);
layout!(ARRAY_3D, "CUDA_ARRAY3D_DESCRIPTOR":
    WIDTH => "Width" @ 0 / 8, HEIGHT => "Height" @ 8 / 8, DEPTH => "Depth" @ 16 / 8, FORMAT => "Format" @ 24 / 4,
    CHANNELS => "NumChannels" @ 28 / 4, ARRAY_FLAGS => "Flags" @ 32 / 4);
layout!(ARRAY_3D_V1, "CUDA_ARRAY3D_DESCRIPTOR_v1":
    WIDTH => "Width" @ 0 / 4, HEIGHT => "Height" @ 4 / 4, DEPTH => "Depth" @ 8 / 4, FORMAT => "Format" @ 12 / 4,
    CHANNELS => "NumChannels" @ 16 / 4);

layout!(ALLOCATION, "CUmemAllocationProp":
    ALLOCATION_TYPE => "type" @ 0 / 4, LOCATION_TYPE => "location.type" @ 8 / 4, LOCATION_ID => "location.id" @ 12 / 4);
layout!(POOL_PROPERTIES, "CUmemPoolProps,struct cudaMemPoolProps":
    ALLOCATION_TYPE => "allocType" @ 0 / 4, LOCATION_TYPE => "location.type" @ 8 / 4,
    LOCATION_ID => "location.id" @ 12 / 4);
layout!(MEMORY_LOCATION, "CUmemLocation,struct cudaMemLocation":
    LOCATION_TYPE => "type" @ 0 / 4, LOCATION_ID => "id" @ 4 / 4);

layout!(RUNTIME_COPY_3D, "struct cudaMemcpy3DParms":
    SRC_ARRAY => "srcArray" @ 0 / 8, SRC => "srcPtr.ptr" @ 32 / 8, DST_ARRAY => "dstArray" @ 64 / 8,
    DST => "dstPtr.ptr" @ 96 / 8, WIDTH => "extent.width" @ 128 / 8, HEIGHT => "extent.height" @ 136 / 8,
    DEPTH => "extent.depth" @ 144 / 8, KIND => "kind" @ 152 / 4);
layout!(RUNTIME_COPY_3D_PEER, "struct cudaMemcpy3DPeerParms":
    SRC_ARRAY => "srcArray" @ 0 / 8, DST_ARRAY => "dstArray" @ 72 / 8, WIDTH => "extent.width" @ 144 / 8,
    HEIGHT => "extent.height" @ 152 / 8, DEPTH => "extent.depth" @ 160 / 8, SRC_DEVICE => "srcDevice" @ 64 / 4,
    DST_DEVICE => "dstDevice" @ 136 / 4);

layout!(COPY_2D, "CUDA_MEMCPY2D":
    SRC_KIND => "srcMemoryType" @ 16 / 4, SRC => "srcDevice" @ 32 / 8, KIND => "dstMemoryType" @ 72 / 4,
    DST => "dstDevice" @ 88 / 8, WIDTH => "WidthInBytes" @ 112 / 8, HEIGHT => "Height" @ 120 / 8,
    SRC_HOST => "srcHost" @ 24 / 8, DST_HOST => "dstHost" @ 80 / 8);
layout!(COPY_2D_V1, "CUDA_MEMCPY2D_v1":
    SRC_KIND => "srcMemoryType" @ 8 / 4, SRC => "srcDevice" @ 24 / 4, KIND => "dstMemoryType" @ 52 / 4,
    DST => "dstDevice" @ 64 / 4, WIDTH => "WidthInBytes" @ 84 / 4, HEIGHT => "Height" @ 88 / 4);
layout!(COPY_3D, "CUDA_MEMCPY3D":
    SRC_KIND => "srcMemoryType" @ 32 / 4, SRC => "srcDevice" @ 48 / 8, KIND => "dstMemoryType" @ 120 / 4,
    DST => "dstDevice" @ 136 / 8, WIDTH => "WidthInBytes" @ 176 / 8, HEIGHT => "Height" @ 184 / 8,
    DEPTH => "Depth" @ 192 / 8, SRC_HOST => "srcHost" @ 40 / 8, DST_HOST => "dstHost" @ 128 / 8);
layout!(COPY_3D_V1, "CUDA_MEMCPY3D_v1":
    SRC_KIND => "srcMemoryType" @ 16 / 4, SRC => "srcDevice" @ 32 / 4, KIND => "dstMemoryType" @ 80 / 4,
    DST => "dstDevice" @ 96 / 4, WIDTH => "WidthInBytes" @ 128 / 4, HEIGHT => "Height" @ 132 / 4,
    DEPTH => "Depth" @ 136 / 4);
layout!(COPY_3D_PEER, "CUDA_MEMCPY3D_PEER":
    WIDTH => "WidthInBytes" @ 176 / 8, HEIGHT => "Height" @ 184 / 8, DEPTH => "Depth" @ 192 / 8,
    SRC => "srcDevice" @ 48 / 8, DST => "dstDevice" @ 136 / 8);

// An operand's pointer and its array share one place.
layout!(BATCH_OP, "struct cudaMemcpy3DBatchOp,CUDA_MEMCPY3D_BATCH_OP":
    SRC_ARRAY => "src.type" @ 0 / 4, SRC => "src.op.ptr.ptr" @ 8 / 8, DST_ARRAY => "dst.type" @ 40 / 4,
    DST => "dst.op.array.array" @ 48 / 8, WIDTH => "extent.width" @ 80 / 8, HEIGHT => "extent.height" @ 88 / 8,
    DEPTH => "extent.depth" @ 96 / 8);

layout!(RUNTIME_LAUNCH, "cudaLaunchConfig_t":
    GRID[0] => "gridDim.x" @ 0 / 4, GRID[1] => "gridDim.y" @ 4 / 4, GRID[2] => "gridDim.z" @ 8 / 4,
    BLOCK[0] => "blockDim.x" @ 12 / 4, BLOCK[1] => "blockDim.y" @ 16 / 4, BLOCK[2] => "blockDim.z" @ 20 / 4,
    SHARED => "dynamicSmemBytes" @ 24 / 8, STREAM => "stream" @ 32 / 8);
layout!(DRIVER_LAUNCH, "CUlaunchConfig":
    GRID[0] => "gridDimX" @ 0 / 4, GRID[1] => "gridDimY" @ 4 / 4, GRID[2] => "gridDimZ" @ 8 / 4,
    BLOCK[0] => "blockDimX" @ 12 / 4, BLOCK[1] => "blockDimY" @ 16 / 4, BLOCK[2] => "blockDimZ" @ 20 / 4,
    SHARED => "sharedMemBytes" @ 24 / 4, STREAM => "hStream" @ 32 / 8);

layout!(RUNTIME_KERNEL_NODE, "struct cudaKernelNodeParams":
    HANDLE => "func" @ 0 / 8,
    GRID[0] => "gridDim.x" @ 8 / 4, GRID[1] => "gridDim.y" @ 12 / 4, GRID[2] => "gridDim.z" @ 16 / 4,
    BLOCK[0] => "blockDim.x" @ 20 / 4, BLOCK[1] => "blockDim.y" @ 24 / 4, BLOCK[2] => "blockDim.z" @ 28 / 4,
    SHARED => "sharedMemBytes" @ 32 / 4);
layout!(KERNEL_NODE, "CUDA_KERNEL_NODE_PARAMS_v1,CUDA_KERNEL_NODE_PARAMS":
    HANDLE => "func" @ 0 / 8,
    GRID[0] => "gridDimX" @ 8 / 4, GRID[1] => "gridDimY" @ 12 / 4, GRID[2] => "gridDimZ" @ 16 / 4,
    BLOCK[0] => "blockDimX" @ 20 / 4, BLOCK[1] => "blockDimY" @ 24 / 4, BLOCK[2] => "blockDimZ" @ 28 / 4,
    SHARED => "sharedMemBytes" @ 32 / 4);
pub const KERNEL_OF_NODE: Member = Member { types: "CUDA_KERNEL_NODE_PARAMS_v2", name: "kern", offset: 56, size: 8 };

// The size of an element counts as a third dimension.
layout!(MEMSET_NODE, "CUDA_MEMSET_NODE_PARAMS,struct cudaMemsetParams":
    DEPTH => "elementSize" @ 20 / 4, WIDTH => "width" @ 24 / 8, HEIGHT => "height" @ 32 / 8);
// The members of a memset cover the bytes that the union gives to those of a kernel and of a child graph.
layout!(ANY_NODE, "CUgraphNodeParams,struct cudaGraphNodeParams":
    NODE_TYPE => "type" @ 0 / 4, HANDLE => "memset.dst" @ 16 / 8, PITCH => "memset.pitch" @ 24 / 8,
    MEMSET_VALUE => "memset.value" @ 32 / 4, DEPTH => "memset.elementSize" @ 36 / 4, WIDTH => "memset.width" @ 40 / 8,
    HEIGHT => "memset.height" @ 48 / 8);
pub const KERNEL_OF_ANY_NODE: Member = Member { types: "CUgraphNodeParams", name: "kernel.kern", offset: 72, size: 8 };

const ALLOCATION_NODE: &str = "struct cudaMemAllocNodeParams,CUDA_MEM_ALLOC_NODE_PARAMS";
pub const BYTES_OF_NODE: Member = Member { types: ALLOCATION_NODE, name: "bytesize", offset: 104, size: 8 };
pub const ADDRESS_OF_NODE: Member = Member { types: ALLOCATION_NODE, name: "dptr", offset: 112, size: 8 };

/// The words that tell one image from another: its magic, a fat binary's size, and where a cubin's two tables are.
pub const IMAGE_HEAD_OFFSETS: [u16; 4] = [0, 8, 32, 40];
