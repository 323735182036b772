//! Names for the slots of a call's record that only user space interprets. The others are in
//! `gputrace_ebpf::plan::slot`.
//!
//! Two names can have one number if no function uses both.

/// The two devices of a peer-to-peer copy.
pub const DST_DEVICE: u8 = 5;
pub const SRC_DEVICE: u8 = 6;
/// The host pointers of a `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D`, which has separate members for device pointers.
pub const DST_HOST: u8 = 7;
pub const SRC_HOST: u8 = 8;
/// Whether an OpenCL copy waits.
pub const BLOCKING: u8 = 6;

/// The node of a graph that a call adds or changes.
pub(crate) const NODE: u8 = 9;
/// Two members of a `CUgraphNodeParams`.
pub(crate) const NODE_TYPE: u8 = 5;
pub(crate) const MEMSET_VALUE: u8 = 6;

/// The start of a mapping, or of a reserved range of addresses.
pub const ADDRESS: u8 = 4;
pub const POOL: u8 = 5;
/// A `CUmemLocation`, and a `CUmemAllocationType`.
pub const LOCATION_TYPE: u8 = 5;
pub const LOCATION_ID: u8 = 6;
pub const ALLOCATION_TYPE: u8 = 7;
/// Which property a call sets or asks for.
pub const ATTRIBUTE: u8 = 2;

/// The OpenCL object that another is made from.
pub const PARENT: u8 = 5;
pub const MEMORY_FLAGS: u8 = 5;
pub const CALLBACK: u8 = 5;
/// The number of dimensions of an OpenCL launch.
pub const DIMENSIONS: u8 = 7;
/// The event that an OpenCL command returns.
pub const EVENT: u8 = 8;

/// The first handles of an array of kernels that a call fills, and how many it has room for.
pub const KERNELS: [u8; 8] = [0, 3, 4, 5, 6, 7, 8, 9];
pub const ROOM: u8 = 1;
/// The green context that another context is made from.
pub const GREEN_CONTEXT: u8 = 1;

/// The arguments of an NCCL call. Its communicator is in `HANDLE`, and its count of elements in `WIDTH`.
pub(crate) const DATATYPE: u8 = 2;
pub(crate) const REDUCTION: u8 = 3;
/// The root of a collective, or the peer of a send or a receive.
pub(crate) const ROOT: u8 = 4;
