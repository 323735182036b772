//! Loads the kernels of `sources/kernels.ptx`, and launches them on a stream of their own.

use std::{ffi::c_void, ptr, time::Duration};

use anyhow::Result;

use super::cuda::{Cuda, Handle, KernelNode, out};

const PTX: &str = concat!(include_str!("../sources/kernels.ptx"), "\0");
/// The kernels' names in a report.
pub const COUNT: &str = "selftest_count(unsigned int*)";
pub const SPIN: &str = "selftest_spin";

pub struct Kernels<'a> {
    cuda: &'a Cuda,
    pub stream: Handle,
    /// The device address of the 32-bit word to which each thread of [`COUNT`] adds 1.
    pub counter: u64,
    count: Handle,
    spin: Handle,
}

impl<'a> Kernels<'a> {
    /// Loads the kernels into the current context.
    pub fn load(cuda: &'a Cuda) -> Result<Self> {
        let counter = cuda.allocate(4)?;
        // SAFETY: the image and the names are terminated, the handles are fresh, and the counter has four bytes.
        unsafe {
            let module = out(|module| cuda.cuModuleLoadData(module, PTX.as_ptr().cast()))?;
            let count = out(|it| cuda.cuModuleGetFunction(it, module, c"_Z14selftest_countPj".as_ptr()))?;
            let spin = out(|it| cuda.cuModuleGetFunction(it, module, c"selftest_spin".as_ptr()))?;
            let stream = out(|stream| cuda.cuStreamCreate(stream, 0))?;
            cuda.cuMemsetD8Async(counter, 0, 4, stream)?;
            Ok(Self { cuda, stream, counter, count, spin })
        }
    }

    /// Launches [`COUNT`].
    pub fn count(&self, [x, y, z]: [u32; 3], [width, height, depth]: [u32; 3], shared_bytes: u32) -> Result<()> {
        let Self { cuda, count, stream, mut counter, .. } = *self;
        let mut arguments = [(&raw mut counter).cast::<c_void>()];
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the kernel takes one address, which the call copies.
        unsafe { cuda.cuLaunchKernel(count, x, y, z, width, height, depth, shared_bytes, stream, arguments, extra) }
    }

    /// Gives `with` a graph node's description of a launch of [`COUNT`].
    pub fn as_node<T>(&self, grid: [u32; 3], block: [u32; 3], with: impl FnOnce(&KernelNode) -> T) -> T {
        let mut counter = self.counter;
        let mut arguments = [(&raw mut counter).cast::<c_void>()];
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        with(&KernelNode { function: self.count, grid, block, shared_bytes: 0, arguments, extra })
    }

    /// Keeps the GPU busy for this long. The grid has a block for each microsecond.
    pub fn spin(&self, time: Duration) -> Result<()> {
        let (blocks, none) = (time.as_micros() as u32, ptr::null_mut());
        // SAFETY: the kernel takes no argument.
        unsafe { self.cuda.cuLaunchKernel(self.spin, blocks, 1, 1, 1, 1, 1, 0, self.stream, none, none) }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        unsafe { self.cuda.cuStreamSynchronize(self.stream) }
    }

    /// How many threads of [`COUNT`] the device has run.
    pub fn threads(&self) -> Result<u32> {
        self.wait()?;
        // SAFETY: both ends have four bytes.
        unsafe { out(|word: *mut u32| self.cuda.cuMemcpyDtoH_v2(word.cast(), self.counter, 4)) }
    }
}
