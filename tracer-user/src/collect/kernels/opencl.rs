//! Finds the names of OpenCL's kernels, and the shapes of their launches.

use gputrace_ebpf::plan::slot;

use super::{ImageKey, Kernels};
use crate::{
    collect::{
        Sink,
        actions::Slots,
        event::{Action, Event, KernelId, Shape},
        tracee::Tracee,
    },
    probes::api::{KernelKind, slots},
    symbols::{Code, demangle},
};

const CL_KERNEL_FUNCTION_NAME: u64 = 0x1190;

impl Kernels {
    /// Takes a call that creates, names, retains or releases a `cl_kernel`.
    pub fn follow_opencl(&mut self, tracee: &mut Tracee, kind: KernelKind, slots: Slots, sink: &mut impl Sink) {
        let (known, name) = (&mut tracee.handles.opencl, self.sent.remove(&slots.call.header.thread));
        let Some(handle) = slots.get(slot::HANDLE).filter(|_| slots.call.status == 0) else { return };
        match kind {
            KernelKind::Create | KernelKind::Clone => {
                let original = slots.get(slots::PARENT).and_then(|original| Some(known.get(&original)?.0));
                match original.or_else(|| Some(self.opencl_kernel(name?, sink))) {
                    Some(kernel) => known.insert(handle, (kernel, 1)),
                    None => known.remove(&handle),
                };
            }
            KernelKind::Describe => {
                if let Some(name) = name.filter(|_| slots.get(slots::ATTRIBUTE) == Some(CL_KERNEL_FUNCTION_NAME)) {
                    let kernel = self.opencl_kernel(name, sink);
                    known.entry(handle).or_insert((kernel, 1)).0 = kernel;
                }
            }
            KernelKind::Retain => known.get_mut(&handle).into_iter().for_each(|(_, references)| *references += 1),
            KernelKind::Release => match known.get_mut(&handle) {
                Some((_, references @ 2..)) => *references -= 1,
                _ => _ = known.remove(&handle),
            },
        }
    }

    pub fn launch_opencl(&mut self, tracee: &mut Tracee, slots: Slots, sink: &mut impl Sink) -> Action<'static> {
        let (known, pid) = (&mut tracee.handles.opencl, tracee.process.pid());
        let handle = slots.get(slot::HANDLE).unwrap_or(0);
        let unnamed = || format!("[unnamed kernel, handle {handle:#x} of PID {pid}]").into();
        let (kernel, _) = *known.entry(handle).or_insert_with(|| (self.opencl_kernel(unnamed(), sink), 1));
        Action::Launch { kernel, shape: shape(slots) }
    }

    fn opencl_kernel(&mut self, name: Vec<u8>, sink: &mut impl Sink) -> KernelId {
        self.find_or_add(name, Some(ImageKey::OpenCl), |this, name| {
            let kernel = this.add(demangle(name), sink);
            sink(Event::KernelCode(kernel, Code::Missing("OpenCL kernels have no cubin".into())));
            kernel
        })
    }
}

/// Converts an ND-range to CUDA's terms: the block is the work-group, and the grid counts those. Returns `None` if the
/// runtime chooses the work-group.
fn shape(slots: Slots) -> Option<Shape> {
    let (mut grid, mut block) = ([1; 3], [1; 3]);
    for axis in 0..slots.get_or(slots::DIMENSIONS, 0).filter(|dimensions| *dimensions <= 3)? as usize {
        let local = slots.get(slot::BLOCK[axis]).filter(|local| *local > 0)?;
        grid[axis] = slots.get(slot::GRID[axis])?.div_ceil(local).try_into().ok()?;
        block[axis] = local.try_into().ok()?;
    }
    Some(Shape { grid, block, dynamic_shared_bytes: Shape::UNKNOWN_BYTES })
}
