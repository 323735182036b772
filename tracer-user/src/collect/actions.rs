//! Decodes what a call asks for. A probe saves each argument that it reads in a numbered slot of the call's record.

use gputrace_ebpf::{
    plan::{UNIFIED, slot},
    record::Call,
};

use super::event::{Action, Alloc, BlockId, Copy, Ends, GraphCall, Home, Mapped, NcclCall, Place, Queue, Remap, Shape};
use crate::probes::api::{Destination, Direction, GraphOp, Kind, Layer, Route, Row, Space, slots};

/// A call's record, with the row that says which slots it should have.
#[derive(Clone, Copy)]
pub struct Slots<'a> {
    pub row: &'a Row,
    pub call: &'a Call,
}

impl Slots<'_> {
    pub(super) fn get(self, slot: u8) -> Option<u64> {
        self.call.value(slot)
    }

    /// Reads a slot, or returns `absent` if the function has no such argument. `None` means that it could not be read.
    pub(super) fn get_or(self, slot: u8, absent: u64) -> Option<u64> {
        if self.row.fetches(slot) { self.get(slot) } else { Some(absent) }
    }

    /// Multiplies a width by the call's height and depth. Only a call that fails can ask for more than fits in 64 bits.
    pub(super) fn volume(self, width: Option<u64>) -> Option<u64> {
        width?.checked_mul(self.get_or(slot::HEIGHT, 1)?)?.checked_mul(self.get_or(slot::DEPTH, 1)?)
    }

    /// Decodes any call but those on copies and kernels, which need more than the one record.
    #[inline(always)]
    pub fn action(self) -> Option<Action<'static>> {
        let handle = self.get(slot::HANDLE);
        let device = || self.get(slot::DEVICE).map(|device| device as u32);
        let linear = |space, pooled| {
            // The pitch is known only once the call has succeeded.
            let bytes = self.volume(self.get(slot::PITCH).or(self.get(slot::WIDTH)));
            let block = handle.map(BlockId::Address);
            Action::Alloc(Alloc { block, space, bytes, pooled, element_bytes: None, home: self.home() })
        };
        Some(match self.row.kind {
            Kind::Alloc(space) => linear(space, false),
            Kind::AllocPooled => linear(Space::Device, true),
            Kind::AllocArray => {
                let element_bytes = self.element_bytes();
                let bytes = self.elements().zip(element_bytes).and_then(|(count, size)| count.checked_mul(size.into()));
                let block = handle.map(BlockId::Array);
                let (space, home) = (Space::Device, Home::Current);
                Action::Alloc(Alloc { block, space, bytes, pooled: false, element_bytes, home })
            }
            Kind::AllocCounted => Action::Alloc(self.counted_alloc()),
            Kind::Memory(kind) => self.memory(kind)?,
            Kind::Free => Action::Free(BlockId::Address(handle.filter(|address| *address != 0)?)),
            Kind::FreeArray => Action::Free(BlockId::Array(handle.filter(|array| *array != 0)?)),
            Kind::Fill(unit) => Action::Fill {
                bytes: self.volume(self.get(slot::WIDTH).and_then(|width| width.checked_mul(unit.into()))),
            },
            Kind::SetDevice => Action::SetDevice(device()?),
            Kind::RetainPrimaryContext => Action::NewContext { context: handle?, device: device()?, primary: true },
            Kind::CreateContext => Action::NewContext { context: handle?, device: device()?, primary: false },
            Kind::ConvertContext => Action::AliasContext { context: handle?, of: self.get(slots::GREEN_CONTEXT)? },
            Kind::DestroyContext => Action::DestroyContext(handle?),
            Kind::SetContext => Action::SetContext(handle?),
            Kind::PushContext => Action::PushContext(handle?),
            Kind::PopContext => Action::PopContext,
            Kind::Reset => Action::Reset(device()),
            Kind::HeapAlloc | Kind::New => Action::Heap {
                freed: self.get_or(slot::OLD, 0)?,
                by: 0,
                allocated: handle,
                bytes: self.volume(self.get(slot::WIDTH)),
            },
            Kind::HeapFree => {
                Action::Heap { freed: self.get(slot::OLD)?, by: self.call.caller, allocated: None, bytes: None }
            }
            Kind::HostCopy => Action::Fill { bytes: self.get(slot::WIDTH) },
            Kind::Map => Action::Map(self.remap()),
            Kind::Tensor | Kind::TensorFailure => Action::Tensor(self.tensor()?),
            Kind::Graph(op @ (GraphOp::RecordEvent | GraphOp::WaitEvent)) => {
                let external = self.get(slot::EVENT_FLAGS).is_some_and(|flags| flags & 1 != 0);
                Action::Graph(GraphCall { op, handle, source: None, external })
            }
            Kind::Graph(op) => {
                Action::Graph(GraphCall { op, handle, source: self.get(slot::SOURCE_GRAPH), external: false })
            }
            Kind::Nccl(_) => {
                let [datatype, reduction, root] =
                    [slots::DATATYPE, slots::REDUCTION, slots::ROOT].map(|slot| Some(self.get(slot)? as u32));
                let count = self.get(slot::WIDTH).unwrap_or(0);
                Action::Nccl(NcclCall { communicator: handle.unwrap_or(0), count, datatype, reduction, root })
            }
            Kind::OpenClKernel(_) | Kind::Region(_) | Kind::HeapHelper => return None,
            Kind::LoadImage | Kind::Find(_) | Kind::Handle(..) | Kind::Poll | Kind::Node(..) => return None,
            Kind::Plain | Kind::Copy(_) | Kind::Launch | Kind::LookUp | Kind::Alias | Kind::Register => return None,
        })
    }

    fn remap(self) -> Remap {
        let value = |slot| self.get(slot).unwrap_or(0);
        let pages = |slot| value(slot).checked_next_multiple_of(rustix::param::page_size() as u64).unwrap_or(0);
        let (is_move, flags) = (self.row.fetches(slot::OLD), value(slot::MAP_FLAGS) as i32);
        let what = if !is_move && flags & libc::MAP_ANONYMOUS == 0 {
            Mapped::Other
        } else if self.call.has(Call::IN_HEAP) {
            Mapped::Arena
        } else if self.call.has(Call::NESTED) {
            Mapped::Other
        } else if self.get(slot::PROTECTION) == Some(libc::PROT_NONE as u64) {
            Mapped::Reserved
        } else if is_move {
            Mapped::Moved(value(slot::OLD))
        } else {
            Mapped::Memory
        };
        let keeps_old = flags & libc::MREMAP_DONTUNMAP != 0;
        let from = (value(slot::OLD), if keeps_old { 0 } else { pages(slot::OLD_BYTES) });
        Remap { from, to: (value(slot::HANDLE), pages(slot::WIDTH)), what }
    }

    /// Returns the size of an array's element, or `None` for a compressed, packed or planar format.
    fn element_bytes(self) -> Option<u8> {
        let (format, channels) = (self.get(slot::FORMAT)?, self.get(slot::CHANNELS)?);
        let bytes = if self.row.fetches(slot::CHANNEL_KIND) {
            // These kinds are signed, unsigned and float, and then the normalised ones.
            self.get(slot::CHANNEL_KIND).filter(|kind| matches!(kind, 0..=2 | 5..=16))?;
            [format, format >> 32, channels, channels >> 32].iter().map(|bits| bits & 0xffff_ffff).sum::<u64>() / 8
        } else {
            match format {
                0x01 | 0x08 => channels,
                0x02 | 0x09 | 0x10 => 2 * channels,
                0x03 | 0x0a | 0x20 => 4 * channels,
                // The normalised formats run through 1, 2 and 4 channels of 8 bits, then of 16, twice over.
                0xc0..=0xcb => [1, 2, 4, 2, 4, 8][(format as usize - 0xc0) % 6],
                _ => return None,
            }
        };
        bytes.try_into().ok()
    }

    /// Counts an array's elements over all mipmap levels. CUDA does not say how much padding it adds.
    fn elements(self) -> Option<u64> {
        const LAYERED_OR_CUBEMAP: u64 = 0x01 | 0x04;
        const SPARSE_OR_DEFERRED: u64 = 0x40 | 0x80;
        let flags = self.get_or(slot::ARRAY_FLAGS, 0)?;
        if flags & SPARSE_OR_DEFERRED != 0 {
            // Such an array is created without memory.
            return Some(0);
        }
        let [width, height, depth] = [slot::WIDTH, slot::HEIGHT, slot::DEPTH].map(|slot| self.get_or(slot, 0));
        let (width, height, depth) = (width?, height?, depth?);
        let shrinks_in_depth = flags & LAYERED_OR_CUBEMAP == 0;
        let longest = width.max(height).max(if shrinks_in_depth { depth } else { 1 }).max(1);
        let levels = self.get_or(slot::LEVELS, 1)?.clamp(1, u64::from(longest.ilog2()) + 1);
        (0..levels).try_fold(0u64, |sum, level| {
            let depth = if shrinks_in_depth { depth >> level } else { depth };
            let volume = (width >> level).max(1).checked_mul((height >> level).max(1))?.checked_mul(depth.max(1))?;
            sum.checked_add(volume)
        })
    }

    pub fn copy(self, route: Route) -> Copy {
        // Finds the array at one end of the copy, if that end is an array.
        let array = |array_slot, pointer_slot| match route {
            Route::Operands => self.get(pointer_slot).filter(|_| self.get(array_slot) == Some(2)),
            Route::MemoryTypes => None,
            // OpenCL has no arrays, and keeps a command's event in one of their slots.
            _ if self.row.layer == Layer::OpenCl => None,
            _ => self.get(array_slot).filter(|array| *array != 0),
        };
        let (from_array, to_array) = (array(slot::SRC_ARRAY, slot::SRC), array(slot::DST_ARRAY, slot::DST));
        let place = |array: Option<u64>, pointer, type_slot, readable| match (route, self.get(type_slot)) {
            _ if array.is_some() || !self.row.fetches(pointer) => Place::Device,
            (Route::MemoryTypes, Some(1)) => Place::Host,
            (Route::MemoryTypes, Some(2 | 3)) => Place::Device,
            (Route::MemoryTypes, other) if other != Some(UNIFIED) => Place::Unknown,
            _ => self.get(pointer).map_or(Place::Unknown, |_| Place::Unified { cpu_can_read: self.call.has(readable) }),
        };
        let ends = match (route, self.get_or(slot::KIND, UNIFIED)) {
            (Route::Fixed(direction), _) => Ends::Stated(direction),
            (Route::CopyKind, Some(0)) => Ends::Stated(Direction::HtoH),
            (Route::CopyKind, Some(1)) => Ends::Stated(Direction::HtoD),
            (Route::CopyKind, Some(2)) => Ends::Stated(Direction::DtoH),
            (Route::CopyKind, Some(3)) => Ends::Stated(Direction::DtoD),
            (Route::CopyKind, kind) if kind != Some(UNIFIED) => Ends::Stated(Direction::Unknown),
            _ => Ends::Found {
                from: place(from_array, slot::SRC, slot::SRC_KIND, Call::SRC_READABLE),
                to: place(to_array, slot::DST, slot::KIND, Call::DST_READABLE),
            },
        };
        let pointer = |array: Option<u64>, pointer, type_slot, host| match (route, self.get(type_slot)) {
            (Route::MemoryTypes, Some(1)) => self.get(host),
            (Route::MemoryTypes, Some(3)) => None,
            _ => self.get(pointer).filter(|_| array.is_none()),
        };
        let device =
            |slot| self.get(slot).filter(|_| route == Route::Fixed(Direction::PtoP)).map(|device| device as u32);
        Copy {
            ends,
            units: self.volume(self.get(slot::WIDTH)),
            elements_of: from_array.or(to_array),
            pointers: [
                pointer(from_array, slot::SRC, slot::SRC_KIND, slots::SRC_HOST),
                pointer(to_array, slot::DST, slot::KIND, slots::DST_HOST),
            ],
            devices: [device(slots::SRC_DEVICE), device(slots::DST_DEVICE)],
            synchronous: match self.row.layer {
                Layer::OpenCl => self.get(slots::BLOCKING).is_some_and(|blocking| blocking != 0),
                _ => !self.row.queues,
            },
        }
    }

    #[inline]
    pub fn queue(self) -> Queue {
        match (self.row.destination, self.get(slot::STREAM)) {
            (None, _) => Queue::None,
            (Some(Destination::Stream), Some(stream)) => Queue::Stream(stream),
            (Some(Destination::Graph), Some(graph)) => Queue::Graph(graph),
            _ => Queue::Unread,
        }
    }

    #[inline]
    pub fn shape(self) -> Option<Shape> {
        let dimensions = |[x, y, z]: [u8; 3]| Some([self.get(x)? as u32, self.get(y)? as u32, self.get(z)? as u32]);
        Some(Shape {
            grid: dimensions(slot::GRID)?,
            block: dimensions(slot::BLOCK)?,
            dynamic_shared_bytes: self.get(slot::SHARED)?,
        })
    }
}
