//! Reads one object: its type, its size, and the objects that it refers to.

use std::rc::Rc;

use super::{
    layouts::Layout,
    types::{INLINE_VALUES, Kind, MANAGED_DICT, Type, Types},
};
use crate::{
    dump::census::{heap::Heap, paths::Step},
    symbols::python::threads::Runtime,
};

/// No container has more items than this, and no object more bytes than the next.
const MAX_ITEMS: u64 = 1 << 32;
const MAX_BYTES: u64 = 1 << 44;
/// A container with this many items has them visited in order of address, up to the next number at a time.
const MANY_ITEMS: u64 = 1 << 12;
const SORTED_ITEMS: usize = 1 << 24;
const MAX_NAME: u64 = 100;
/// The items in one block of a deque, which lie between its two links.
const DEQUE_BLOCK: u64 = 64;
/// The flag of a numpy array that owns its buffer.
const OWNS_DATA: u64 = 4;

/// Is given each pointer that an object holds. The pointer may not be to an object.
pub type Visit<'v, 'a> = &'v mut dyn FnMut(&mut Objects<'a>, Step, u64);

pub struct Objects<'a> {
    pub heap: Heap<'a>,
    pub runtime: Runtime,
    pub layout: Layout,
    types: Types,
}

/// The table of a dict's keys.
struct Keys {
    /// The address of the first entry's key, which its value follows.
    first: u64,
    count: u64,
    stride: u64,
    bytes: u64,
}

impl<'a> Objects<'a> {
    pub fn new(heap: Heap<'a>, runtime: Runtime, layout: Layout) -> Self {
        Self { heap, runtime, layout, types: Types::new(layout) }
    }

    /// Returns `None` unless a live object lies at the address.
    pub fn type_of(&mut self, object: u64) -> Option<Rc<Type>> {
        // The count of references has 32 bits and, from 3.14, flags at the top. An address has bits in between.
        let count = self.heap.word(object, 0)?;
        if count as u32 == 0 || (count >> 32) as u16 != 0 {
            return None;
        }
        let address = self.heap.word(object, 8)?;
        self.types.get(&mut self.heap, address)
    }

    pub fn is(&mut self, object: u64, kind: Kind) -> bool {
        self.type_of(object).is_some_and(|class| class.kind == kind)
    }

    /// The bytes of an object and of the buffers that it alone owns, much as `sys.getsizeof` gives them.
    pub fn size(&mut self, object: u64, class: &Type) -> u64 {
        let more = self.variable_size(object, class).filter(|bytes| *bytes < MAX_BYTES).unwrap_or(0);
        match class.kind {
            Kind::Str => class.header_size + more,
            _ => class.header_size + class.basic_size + more,
        }
    }

    fn variable_size(&mut self, object: u64, class: &Type) -> Option<u64> {
        let heap = &mut self.heap;
        match class.kind {
            Kind::Str => {
                let state = heap.word(object, 32)?;
                let head = match state >> 5 & 3 {
                    3 => self.runtime.layout.ascii_size.into(),
                    1 => self.runtime.layout.unicode_size.into(),
                    _ => class.basic_size,
                };
                heap.word(object, 16)?.checked_add(1)?.checked_mul(state >> 2 & 7)?.checked_add(head)
            }
            Kind::Int if self.layout.minor >= 12 => Some((heap.word(object, 16)? >> 3).max(1) * 4),
            // From 3.15 its buffer is a `bytes`, with that type's header.
            Kind::ByteArray => heap.word(object, 24)?.checked_add(if self.layout.minor >= 15 { 33 } else { 0 }),
            Kind::PlainArray => {
                // The description of its type has the size of an item after the type's code.
                let [_, _, _, _, allocated, description] = heap.words(object)?;
                allocated.checked_mul(heap.word(description, 0)? >> 32)
            }
            Kind::List => heap.word(object, 32)?.checked_mul(8),
            Kind::Set => heap.word(object, 32).filter(|mask| *mask > 7)?.checked_add(1)?.checked_mul(16),
            Kind::Deque => (heap.word(object, 16)? / DEQUE_BLOCK + 1).checked_mul(8 * (DEQUE_BLOCK + 2)),
            Kind::Dict if heap.word(object, 40)? == 0 => {
                let keys = heap.word(object, 32)?;
                self.keys(keys).filter(|keys| keys.count > 0).map(|keys| keys.bytes)
            }
            Kind::Array => self.buffer_size(object),
            Kind::Class | Kind::Frame | Kind::Generator => None,
            _ if class.item_size == 0 => None,
            _ => (heap.word(object, 16)? as i64).unsigned_abs().checked_mul(class.item_size),
        }
    }

    /// The bytes of the buffer that a numpy array owns. That is dense, so its outermost axis spans all of it.
    fn buffer_size(&mut self, array: u64) -> Option<u64> {
        let [_, _, _, dimensions, sizes, strides, _, _, flags] = self.heap.words(array)?;
        let (dimensions, mut bytes) = (u64::from(dimensions as u32), 0);
        if flags & OWNS_DATA == 0 || dimensions > 64 {
            return None;
        }
        for at in 0..dimensions {
            let size = self.heap.word(sizes, 8 * at).filter(|size| *size > 0)?;
            if size > 1 || (bytes == 0 && at + 1 == dimensions) {
                bytes = size.checked_mul(self.heap.word(strides, 8 * at)?)?.max(bytes);
            }
        }
        Some(bytes)
    }

    /// Reads a short string of printable ASCII.
    pub fn ascii(&mut self, string: u64) -> Option<String> {
        let [_, _, length, _, state] = self.heap.words(string)?;
        if !self.is(string, Kind::Str) || length > MAX_NAME || state >> 5 & 3 != 3 {
            return None;
        }
        self.heap.c_string(string.wrapping_add(self.runtime.layout.ascii_size.into()))
    }

    pub fn is_text(&mut self, string: u64, text: &str) -> bool {
        self.heap.word(string, 16) == Some(text.len() as u64) && self.ascii(string).is_some_and(|own| own == text)
    }

    /// Reads a short word. With `is_name` it must be interned, as the names in a program are, and its data is not.
    pub fn text(&mut self, string: u64, is_name: bool) -> Option<String> {
        if is_name && self.heap.word(string, 32)? & 3 == 0 {
            return None;
        }
        let text = self.ascii(string)?;
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
        (is_word && !text.is_empty()).then_some(text)
    }

    /// Visits what an object refers to, each reference once. Returns `None` if its items could not all be read.
    pub fn references(&mut self, object: u64, class: &Type, visit: Visit<'_, 'a>) -> Option<()> {
        for &(offset, step) in &class.fields {
            self.field(object, offset, step, visit)?;
        }
        if self.layout.minor >= 11 && class.flags & MANAGED_DICT != 0 {
            self.managed_attributes(object, class, visit)?;
        }
        if class.ends_with_dict {
            let end = class.basic_size + self.variable_size(object, class).filter(|bytes| *bytes < MAX_BYTES)?;
            self.field(object, end.next_multiple_of(8) - 8, Step::Namespace, visit)?;
        }
        match class.kind {
            Kind::List => {
                self.heap.renew(object, 24);
                let [_, _, count, items] = self.heap.words(object)?;
                self.items(items, count, 8, visit)
            }
            Kind::Tuple => {
                let count = self.heap.word(object, 16)?;
                self.items(object.wrapping_add(self.layout.tuple_items), count, 8, visit)
            }
            Kind::Set => {
                self.heap.renew(object, 40);
                let [_, _, _, _, mask, table] = self.heap.words(object)?;
                self.items(table, mask.checked_add(1)?, 16, visit)
            }
            Kind::Dict => self.entries(object, &mut |objects, key, value| {
                visit(objects, Step::Key, key);
                visit(objects, Step::Item, value);
            }),
            Kind::Deque => self.deque(object, visit),
            Kind::Array => {
                let [_, _, data, _, _, _, _, dtype] = self.heap.words(object)?;
                let holds_objects = self.heap.byte(dtype, 25)? == b'O';
                let count = if holds_objects { self.buffer_size(object).unwrap_or(0) / 8 } else { 0 };
                self.items(data, count, 8, visit)
            }
            Kind::Frame if self.layout.minor < 11 => {
                self.field(object, self.runtime.layout.frame_previous.into(), Step::Text(".f_back"), visit)?;
                self.variables(object, visit)
            }
            Kind::Frame => {
                self.field(object, 16, Step::Text(".f_back"), visit)?;
                // Until its function has returned, the variables belong to a thread or a generator.
                let frame = self.heap.word(object, 24)?;
                if frame.wrapping_sub(object) <= class.basic_size { self.variables(frame, visit) } else { Some(()) }
            }
            Kind::Generator if self.layout.minor >= 11 => {
                let is_over = self.heap.byte(object, self.layout.generator_state)? == self.layout.generator_cleared;
                if is_over { Some(()) } else { self.variables(object.wrapping_add(self.layout.generator_frame), visit) }
            }
            _ => Some(()),
        }
    }

    fn field(&mut self, object: u64, offset: u64, step: Step, visit: Visit<'_, 'a>) -> Option<()> {
        let target = self.heap.word(object, offset)?;
        if target != 0 {
            visit(self, step, target);
        }
        Some(())
    }

    fn items(&mut self, first: u64, count: u64, stride: u64, visit: Visit<'_, 'a>) -> Option<()> {
        (count < MAX_ITEMS).then_some(())?;
        if count < MANY_ITEMS {
            return (0..count).try_for_each(|at| self.field(first, at * stride, Step::Item, visit));
        }
        // Items share a path, so their order is free. In order of address, each of their pages is read once.
        for start in (0..count).step_by(SORTED_ITEMS) {
            let places = (start..count).take(SORTED_ITEMS);
            let mut targets: Vec<_> = places.clone().map_while(|at| self.heap.word(first, at * stride)).collect();
            let is_whole = targets.len() == places.count();
            targets.sort_unstable();
            targets.into_iter().filter(|target| *target != 0).for_each(|target| visit(self, Step::Item, target));
            is_whole.then_some(())?;
        }
        Some(())
    }

    fn deque(&mut self, deque: u64, visit: Visit<'_, 'a>) -> Option<()> {
        self.heap.renew(deque, 24);
        let [_, _, mut left, mut block, _, mut index] = self.heap.words(deque)?;
        (left < MAX_ITEMS && index < DEQUE_BLOCK).then_some(())?;
        while left > 0 {
            let count = left.min(DEQUE_BLOCK - index);
            self.items(block.wrapping_add(8 + 8 * index), count, 8, visit)?;
            (left, block, index) = (left - count, self.heap.word(block, 8 + 8 * DEQUE_BLOCK)?, 0);
        }
        Some(())
    }

    /// From 3.11 an instance keeps the values of its attributes in an array, until something asks for its `__dict__`.
    fn managed_attributes(&mut self, object: u64, class: &Type, visit: Visit<'_, 'a>) -> Option<()> {
        let dict = self.heap.word(object.wrapping_sub(24), 0)?;
        let inline = object.wrapping_add(class.basic_size);
        let values = match self.layout.minor {
            12 if dict & 1 == 1 => dict.wrapping_add(1),
            _ if dict != 0 => {
                visit(self, Step::Namespace, dict);
                0
            }
            11 => self.heap.word(object.wrapping_sub(32), 0)?,
            13.. if class.flags & INLINE_VALUES != 0 && self.heap.byte(inline, 3)? != 0 => inline,
            _ => 0,
        };
        if values == 0 {
            return Some(());
        }
        let keys = self.heap.word(class.address, self.layout.shared_keys)?;
        self.table(keys, values, &mut |objects, key, value| visit(objects, Step::Attribute(key), value))
    }

    /// Visits the key and the value of each entry of a dict.
    pub fn entries(&mut self, dict: u64, visit: &mut dyn FnMut(&mut Self, u64, u64)) -> Option<()> {
        let (keys, values) = (self.heap.word(dict, 32)?, self.heap.word(dict, 40)?);
        self.table(keys, values, visit)
    }

    /// `values` is 0 unless the values lie apart from the keys.
    fn table(&mut self, keys: u64, values: u64, visit: &mut dyn FnMut(&mut Self, u64, u64)) -> Option<()> {
        let Keys { first, count, stride, .. } = self.keys(keys)?;
        for at in 0..count {
            let value = match values {
                0 => self.heap.word(first, at * stride + 8)?,
                _ => self.heap.word(values, self.layout.values + 8 * at)?,
            };
            if value != 0 {
                let key = self.heap.word(first, at * stride)?;
                visit(self, key, value);
            }
        }
        Some(())
    }

    fn keys(&mut self, keys: u64) -> Option<Keys> {
        let size = self.heap.word(keys, 8)?;
        let (head, slots, index_bytes, stride) = if self.layout.minor >= 11 {
            let [slots, index_bytes, kind, ..] = size.to_le_bytes();
            (slots < 32 && index_bytes < 40).then_some(())?;
            (32, 1 << slots, 1 << index_bytes, if kind == 0 { 24 } else { 16 })
        } else {
            (size.is_power_of_two() && size < MAX_ITEMS).then_some(())?;
            (40, size, size << (u8::from(size > 0xff) + u8::from(size > 0xffff)), 24)
        };
        let count = self.heap.word(keys, head - 8).filter(|count| *count <= slots)?;
        // An entry of three words begins with its hash.
        let first = keys.wrapping_add(head + index_bytes + stride - 16);
        Some(Keys { first, count, stride, bytes: head + index_bytes + slots * 2 / 3 * stride })
    }

    /// Visits the variables of a frame.
    pub fn variables(&mut self, frame: u64, visit: Visit<'_, 'a>) -> Option<()> {
        // From 3.14 the low bits of a frame's references are tags, and both are set for an integer that is no object.
        let code = self.heap.word(frame, self.runtime.layout.frame_code.into())? & !3;
        if self.heap.word(code, 8)? != self.runtime.code_type {
            return Some(());
        }
        let (layout, mut offset) = (self.layout, self.layout.frame_locals);
        for list in [layout.code_variables, layout.code_cells, layout.code_free].into_iter().filter(|it| *it != 0) {
            let names = self.heap.word(code, list)?;
            for at in 0..self.heap.word(names, 16).filter(|count| *count < 1 << 16)? {
                let (name, value) =
                    (self.heap.word(names, layout.tuple_items + 8 * at)?, self.heap.word(frame, offset)?);
                if value != 0 && value & 3 != 3 {
                    visit(self, Step::Variable(name), value & !3);
                }
                offset += 8;
            }
        }
        Some(())
    }
}
