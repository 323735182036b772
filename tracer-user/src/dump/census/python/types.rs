//! Works out from a type object how large its instances are, and where they refer to other objects.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::layouts::Layout;
use crate::dump::census::{heap::Heap, paths::Step};

// These are bits of `tp_flags`.
pub const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_WEAKREF: u64 = 1 << 3;
pub const MANAGED_DICT: u64 = 1 << 4;
const HEAP_TYPE: u64 = 1 << 9;
const READY: u64 = 1 << 12;
const HAS_GC: u64 = 1 << 14;
const IS_METACLASS: u64 = 1 << 31;

/// Bounds the addresses that are remembered as being a type or not.
const MAX_TYPES: usize = 1 << 20;
const MAX_BASES: usize = 64;
const MAX_FIELDS: u64 = 256;
const RECENT: usize = 1021;

/// The built-in type that decides an object's layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Other,
    /// Its pointers are not followed. Those of a weak reference keep nothing alive.
    Opaque,
    Str,
    Int,
    ByteArray,
    /// An `array.array`.
    PlainArray,
    /// Only its known fields are followed, since another is borrowed and outlives what it points to.
    Borrower,
    List,
    Tuple,
    Dict,
    Set,
    Deque,
    Module,
    Class,
    Frame,
    Generator,
    Array,
    /// A tensor or a storage of PyTorch.
    Torch,
}

/// A class of PyTorch whose instances give a meaning to the tensors that they hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Module,
    Optimizer,
    Parameter,
}

pub struct Type {
    pub address: u64,
    pub name: String,
    pub kind: Kind,
    pub family: Option<Family>,
    pub flags: u64,
    pub basic_size: u64,
    pub item_size: u64,
    /// The bytes that lie before an instance's address.
    pub header_size: u64,
    /// The offsets at which an instance may refer to an object.
    pub fields: Box<[(u64, Step)]>,
    /// An instance has the pointer to its `__dict__` after its items, as one of a subclass of `tuple` does before 3.12.
    pub ends_with_dict: bool,
    /// Its instances refer to nothing that is followed.
    pub is_leaf: bool,
    /// A `class` statement made it.
    pub is_pythons: bool,
}

pub struct Types {
    layout: Layout,
    known: FxHashMap<u64, Option<Rc<Type>>>,
    /// The latest answers of `known`.
    recent: Box<[(u64, Option<Rc<Type>>)]>,
}

impl Types {
    pub fn new(layout: Layout) -> Self {
        Self { layout, known: FxHashMap::default(), recent: vec![(0, None); RECENT].into() }
    }

    /// Returns `None` unless a type lies at the address.
    pub fn get(&mut self, heap: &mut Heap, address: u64) -> Option<Rc<Type>> {
        let recent = &mut self.recent[address as usize % RECENT];
        if recent.0 != address {
            if self.known.len() == MAX_TYPES {
                self.known.clear();
            }
            let known = self.known.entry(address).or_insert_with(|| read(heap, &self.layout, address).map(Rc::new));
            *recent = (address, known.clone());
        }
        recent.1.clone()
    }
}

fn read(heap: &mut Heap, layout: &Layout, address: u64) -> Option<Type> {
    let [_, metaclass, _, name, basic_size, item_size] = heap.words(address)?;
    let flags = heap.word(address, 168)?;
    let is_type = heap.word(metaclass, 168)? & (IS_METACLASS | READY) == IS_METACLASS | READY && flags & READY != 0;
    if !is_type || !(16..1 << 20).contains(&basic_size) || item_size >= 1 << 16 {
        return None;
    }
    let name = heap.c_string(name)?;
    let is_pythons = flags & HEAP_TYPE != 0 && !name.contains('.');
    let (mut kind, mut family, mut fields, mut unnamed) = (Kind::Other, None, Vec::new(), 16..basic_size);
    let mut base = address;
    for _ in 0..MAX_BASES {
        let base_name = heap.word(base, 24).and_then(|name| heap.c_string(name))?;
        fields.extend(members(heap, base));
        if heap.word(base, 168)? & HEAP_TYPE != 0 && !base_name.contains('.') {
            family = family.or(family_of(&base_name));
        } else {
            fields.extend(known_fields(layout, &base_name));
            if let (Kind::Other, Some(known)) = (kind, kind_of(&base_name)) {
                kind = known;
                // These have pointers to arrays, which could be mistaken for objects.
                if !matches!(kind, Kind::Generator | Kind::Torch) {
                    unnamed.start = heap.word(base, 32)?;
                }
            }
        }
        base = heap.word(base, 256)?;
        if base == 0 {
            break;
        }
    }
    match kind {
        // The members of these are also their items, or are followed as variables.
        Kind::Tuple | Kind::Frame | Kind::Opaque => (fields, unnamed) = (Vec::new(), 0..0),
        // What a native metaclass adds to a class can be uninitialised.
        Kind::Class => {
            (fields, unnamed) = (vec![(336, Step::Text(".__bases__")), (344, Step::Text(".__mro__"))], 0..0);
        }
        Kind::Generator if layout.generator_frame != 0 => unnamed.end = layout.generator_frame,
        _ => {}
    }
    let (dict, weak_references) = (heap.word(address, 288)?, heap.word(address, 208)?);
    if dict < basic_size && dict != 0 {
        fields.insert(0, (dict, Step::Namespace));
    }
    // A type that the collector knows has references, whether or not it names them.
    if flags & HAS_GC != 0 {
        fields.extend(unnamed.step_by(8).take(MAX_FIELDS as usize).map(|offset| (offset, Step::Field)));
    }
    fields.retain(|(offset, _)| (16..basic_size).contains(offset) && *offset != weak_references);
    fields.sort_by_key(|(offset, _)| *offset);
    fields.dedup_by_key(|(offset, _)| *offset);
    let is_managed = layout.minor >= 11 && flags & (MANAGED_DICT | MANAGED_WEAKREF) != 0;
    let ends_with_dict = dict.cast_signed() == -8 && !is_managed;
    let is_plain = matches!(kind, Kind::Other | Kind::Opaque | Kind::Str | Kind::Int | Kind::ByteArray);
    Some(Type {
        address,
        name,
        kind,
        family,
        flags,
        basic_size,
        item_size,
        header_size: 16 * (u64::from(flags & HAS_GC != 0) + u64::from(is_managed)),
        is_leaf: is_plain && fields.is_empty() && !is_managed && !ends_with_dict,
        ends_with_dict,
        is_pythons,
        fields: fields.into(),
    })
}

/// The fields in a type's `tp_members` that hold objects, which include its `__slots__`.
fn members(heap: &mut Heap, class: u64) -> Vec<(u64, Step)> {
    let table = heap.word(class, 240).unwrap_or(0);
    let rows = (0..MAX_FIELDS)
        .map_while(|row| heap.words::<3>(table.wrapping_add(40 * row)).filter(|[name, ..]| table != 0 && *name != 0));
    let objects = rows.filter(|[_, kind, _]| matches!(*kind as u32, 6 | 16));
    objects.map(|[name, _, offset]| (offset, Step::Member(name))).collect()
}

/// The fields that have a name in Python, but none in `tp_members`.
fn known_fields(layout: &Layout, name: &str) -> Vec<(u64, Step)> {
    let fields: &[(u64, &str)] = match name {
        "cell" => &[(16, ".cell_contents")],
        "memoryview" => &[(24, ".<buffer>")],
        "_contextvars.ContextVar" | "ContextVar" => &[(24, ".<default>")],
        "traceback" => &[(16, ".tb_next")],
        "function" => {
            &[(layout.function_defaults, ".__defaults__"), (layout.function_keyword_defaults, ".__kwdefaults__")]
        }
        "BaseException" => &[
            (24, ".args"),
            (layout.exception_traceback, ".__traceback__"),
            (layout.exception_context, ".__context__"),
            (layout.exception_cause, ".__cause__"),
        ],
        "numpy.ndarray" => &[(48, ".base")],
        // The collector does not know an entry of `functools.lru_cache`.
        "functools._lru_list_elem" => &[(40, ".<key>"), (48, ".<result>")],
        _ => &[],
    };
    fields.iter().map(|(offset, text)| (*offset, Step::Text(text))).collect()
}

fn kind_of(name: &str) -> Option<Kind> {
    Some(match name {
        "str" => Kind::Str,
        "int" => Kind::Int,
        "bytearray" => Kind::ByteArray,
        "array.array" => Kind::PlainArray,
        "memoryview" | "_contextvars.ContextVar" | "ContextVar" => Kind::Borrower,
        "list" => Kind::List,
        "tuple" => Kind::Tuple,
        "dict" => Kind::Dict,
        "set" | "frozenset" => Kind::Set,
        "collections.deque" => Kind::Deque,
        "module" => Kind::Module,
        "type" => Kind::Class,
        "frame" => Kind::Frame,
        "generator" | "coroutine" | "async_generator" => Kind::Generator,
        "numpy.ndarray" => Kind::Array,
        "torch._C.TensorBase" | "torch._C._TensorBase" | "torch._C.StorageBase" => Kind::Torch,
        "code" | "weakref" | "weakproxy" | "weakcallableproxy" => Kind::Opaque,
        _ if name.starts_with("weakref.") => Kind::Opaque,
        _ => return None,
    })
}

fn family_of(name: &str) -> Option<Family> {
    match name {
        "Module" => Some(Family::Module),
        "Optimizer" => Some(Family::Optimizer),
        "Parameter" => Some(Family::Parameter),
        _ => None,
    }
}
