//! Finds every live storage and tensor, by searching the heap for pointers to their virtual tables.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Exports;
use crate::dump::census::heap::Heap;

/// The most storages, and the most tensors, that are kept.
const MAX_FOUND: usize = 2_000_000;
const MAX_DIMENSIONS: u64 = 64;
/// A tensor with more dimensions keeps its sizes in a block of their own.
const INLINE_DIMENSIONS: u64 = 5;
// These are values of `c10::DeviceType`.
const CPU: u8 = 0;
const CUDA: u8 = 1;

/// In the order of `c10::ScalarType`, as far as releases agree on it.
const DTYPES: &str = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8 \
    quint8 qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 float8_e5m2 float8_e4m3fn \
    float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64";

pub struct Storage {
    pub data: u64,
    pub bytes: u64,
    /// `None` for the host's memory.
    pub device: Option<u32>,
}

pub struct Tensor {
    pub storage: u64,
    /// The address of its `AutogradMeta`, or 0.
    pub autograd: u64,
    /// `None` if the rest of the object made no sense.
    pub form: Option<Form>,
}

pub struct Form {
    dtype: u16,
    pub elements: u64,
    pub shape: Box<[u64]>,
}

impl Form {
    pub fn dtype(&self) -> Option<&'static str> {
        DTYPES.split(' ').nth(self.dtype.into())
    }
}

/// Each map is keyed by the address of the C++ object.
#[derive(Default)]
pub struct Found {
    pub storages: FxHashMap<u64, Storage>,
    pub tensors: FxHashMap<u64, Tensor>,
    /// The tensors that are the `.grad` of another.
    pub gradients: FxHashSet<u64>,
    /// There were more than are kept.
    pub is_full: bool,
    /// There seem to be storages, and none of them has the layout that is known.
    pub is_strange: bool,
}

impl Found {
    pub fn search(heap: &mut Heap, ranges: &[Range<u64>], exports: Exports) -> Self {
        let (mut found, mut sensible, mut senseless) = (Self::default(), 0u64, 0u64);
        let tables: Vec<_> =
            [exports.tensor_table].into_iter().chain(exports.storage_tables.into_iter().flatten()).collect();
        heap.search(ranges, &tables, |heap, which, address| {
            // A freed object may keep its table, and a stack may hold a copy of that.
            let Some(counts) = heap.word(address, 8).filter(|counts| (1..1 << 24).contains(&(*counts as u32))) else {
                return;
            };
            // The upper half counts weak references, and one more while there are strong ones. Its top bit is a flag.
            let is_live = (1..1 << 24).contains(&(counts << 1 >> 33));
            if found.storages.len().max(found.tensors.len()) == MAX_FOUND {
                found.is_full = true;
            } else if which == 0 {
                found.tensors.extend(tensor(heap, address).filter(|_| is_live).map(|tensor| (address, tensor)));
            } else if let Some(storage) = storage(heap, address).filter(|_| is_live) {
                sensible += 1;
                found.storages.extend(storage.map(|storage| (address, storage)));
            } else {
                senseless += 1;
            }
        });
        let has_storage = |tensor: &Tensor| tensor.form.is_some();
        found.is_strange = sensible == 0 && (senseless > 0 || found.tensors.values().any(has_storage));
        found
    }

    /// Forgets the storages that have been freed since the search, unless they or their tensors are among those `held`.
    /// They would pass for ones that nothing known holds.
    pub fn drop_freed(&mut self, heap: &mut Heap, held: impl Iterator<Item = u64>) {
        let held: FxHashSet<_> =
            held.map(|address| self.tensors.get(&address).map_or(address, |it| it.storage)).collect();
        self.storages.retain(|address, storage| {
            let is_same = |[_, counts, data]: [u64; 3]| counts as u32 != 0 && data == storage.data;
            held.contains(address) || heap.words(*address).map_or(heap.is_late, is_same)
        });
    }

    pub fn find_gradients(&mut self, heap: &mut Heap) {
        let links = self.tensors.values().filter_map(|tensor| tensor.links(heap));
        self.gradients = links.map(|(gradient, _)| gradient).filter(|it| self.tensors.contains_key(it)).collect();
    }
}

impl Tensor {
    /// Returns the addresses of its `.grad` and of its `.grad_fn`, either of which may be of nothing.
    pub fn links(&self, heap: &mut Heap) -> Option<(u64, u64)> {
        // They follow an empty `std::string`. That is four words and points into itself, or one word in the old ABI.
        let offset = if heap.word(self.autograd, 8)? == self.autograd.wrapping_add(24) { 40 } else { 16 };
        heap.word(self.autograd, offset).zip(heap.word(self.autograd, offset + 8))
    }
}

/// Returns `None` if the object makes no sense, and `Some(None)` if it holds no memory of the host or of a CUDA device.
fn storage(heap: &mut Heap, address: u64) -> Option<Option<Storage>> {
    let [_, _, data, deleter, _, device, bytes] = heap.words(address)?;
    let [kind, index, ..] = device.to_le_bytes();
    if kind >= 32 || index.cast_signed() < -1 || (deleter != 0 && !heap.is_code(deleter)) {
        return None;
    }
    let device = match kind {
        _ if data == 0 || bytes == 0 => return Some(None),
        CPU => None,
        CUDA => Some(u32::try_from(index.cast_signed()).ok()?),
        _ => return Some(None),
    };
    (bytes < 1 << 44 && data < 1 << 57).then_some(Some(Storage { data, bytes, device }))
}

fn tensor(heap: &mut Heap, address: u64) -> Option<Tensor> {
    let [_, _, storage, autograd] = heap.words(address)?;
    // The slot for the Python object has one word in newer releases, and two in older ones.
    let form = heap.word(storage, 40).and_then(|device| {
        [56, 64].into_iter().find_map(|offset| form(heap, address.wrapping_add(offset), device as u16))
    });
    Some(Tensor { storage, autograd, form })
}

/// Reads from a tensor's `sizes_and_strides_` on. Its sizes must multiply to its count of elements, and its device must
/// be that of its storage.
fn form(heap: &mut Heap, address: u64, device: u16) -> Option<Form> {
    let [dimensions, outside, .., elements, tail] = heap.words::<14>(address)?;
    if dimensions > MAX_DIMENSIONS || (tail >> 16) as u16 != device || (tail >> 32) as u8 != 1 {
        return None;
    }
    let sizes = if dimensions <= INLINE_DIMENSIONS { address.wrapping_add(8) } else { outside };
    let shape: Box<[u64]> = (0..dimensions).map(|at| heap.word(sizes, 8 * at)).collect::<Option<_>>()?;
    let product = shape.iter().try_fold(1u64, |product, size| product.checked_mul(*size))?;
    (product == elements).then_some(Form { dtype: tail as u16, elements, shape })
}
