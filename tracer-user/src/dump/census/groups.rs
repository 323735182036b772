//! Adds up the storages and the objects that were found, into the groups that a dump keeps.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    paths::{PathId, Step},
    python::objects::Objects,
    torch::{
        allocator::Totals,
        tensors::{Form, Found},
    },
    walk::Walk,
};
use crate::topics::census::saved::{Census, Device, HeldBlock, ObjectGroup, Role, TensorGroup};

/// The most groups of tensors, and of objects, that keep their holders.
const MAX_GROUPS: usize = 1000;
/// The objects of a smaller group are added up by type alone.
const MIN_GROUP_BYTES: u64 = 4096;
/// How many types are named among those.
const MAX_TYPES: usize = 100;

/// Who holds a tensor or a storage.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    path: Option<Arc<str>>,
    role: Option<Role>,
    is_garbage: bool,
}

fn path_text(walk: &Walk, objects: &mut Objects, path: PathId) -> String {
    walk.paths.text(path, &mut |step| match step {
        Step::Attribute(name) | Step::Variable(name) => objects.text(name, true),
        Step::Member(name) => objects.heap.c_string(name),
        _ => None,
    })
}

/// The holder of each tensor and storage that has one, with the address of that. The best comes first.
pub fn holders(walk: &mut Walk, objects: &mut Objects) -> Vec<(u64, Holder)> {
    let mut texts = FxHashMap::default();
    let claims = std::mem::take(&mut walk.claims).into_iter().map(|claim| {
        let path = claim.path.map(|path| *walk.paths.get(path));
        let holder = Holder {
            path: claim.path.map(|id| texts.entry(id).or_insert_with(|| path_text(walk, objects, id).into())).cloned(),
            role: if claim.is_parameter { Some(Role::Parameter) } else { path.and_then(|path| path.role) },
            is_garbage: path.is_some_and(|path| path.is_garbage),
        };
        (claim.address, holder)
    });
    claims.collect()
}

/// Memory that one storage, or several that overlap, keep alive.
struct Block<'a> {
    device: Option<u32>,
    start: u64,
    end: u64,
    bytes: u64,
    /// The allocator has a block at its address.
    is_allocators: bool,
    holder: Option<Holder>,
    form: Option<&'a Form>,
}

/// Groups the storages, and sets those of each device against `totals`. `sizes` has the allocator's blocks.
pub fn tensors(
    found: &Found,
    holders: Vec<(u64, Holder)>,
    totals: &BTreeMap<u32, Totals>,
    sizes: &FxHashMap<u64, u64>,
) -> Census {
    let mut storages: Vec<_> = found.storages.iter().collect();
    storages.sort_by_key(|(address, it)| (it.device, it.data, Reverse(it.bytes), **address));
    let (mut blocks, mut block_of) = (Vec::<Block>::new(), FxHashMap::default());
    for (address, storage) in storages {
        let size = sizes.get(&storage.data).filter(|size| storage.device.is_some() && **size >= storage.bytes);
        let (device, bytes) = (storage.device, *size.unwrap_or(&storage.bytes));
        let end = storage.data + bytes;
        match blocks.last_mut().filter(|last| last.device == device && storage.data < last.end) {
            Some(last) => (last.bytes, last.end) = (last.bytes + end.saturating_sub(last.end), last.end.max(end)),
            None => blocks.push(Block {
                device,
                start: storage.data,
                end,
                bytes,
                is_allocators: size.is_some(),
                holder: None,
                form: None,
            }),
        }
        block_of.insert(*address, blocks.len() - 1);
    }
    // The tensors without a holder come last, the largest first, to give a dtype and a shape to what has none.
    let mut rest: Vec<_> =
        found.tensors.iter().map(|(at, it)| (Reverse(it.form.as_ref().map(|it| it.elements)), *at)).collect();
    rest.sort_unstable();
    for (address, mut holder) in holders.into_iter().chain(rest.into_iter().map(|(_, at)| (at, Holder::default()))) {
        let tensor = found.tensors.get(&address);
        let Some(index) = block_of.get(&tensor.map_or(address, |tensor| tensor.storage)) else { continue };
        if found.gradients.contains(&address) {
            holder.role = Some(Role::Gradient);
        }
        let block = &mut blocks[*index];
        block.holder.get_or_insert(holder);
        block.form = block.form.or(tensor.and_then(|tensor| tensor.form.as_ref()));
    }
    let held = blocks.iter().filter(|block| block.device.is_some()).map(|block| HeldBlock {
        address: block.start,
        bytes: block.bytes,
        held_by: block.holder.as_ref().and_then(|holder| holder.path.clone()),
    });
    let (tensors, devices) = (group(&blocks), devices(&blocks, totals, !sizes.is_empty()));
    Census { tensors, devices, blocks: held.collect(), ..Census::default() }
}

fn group(blocks: &[Block]) -> Vec<TensorGroup> {
    let mut members: BTreeMap<_, Vec<&Block>> = BTreeMap::new();
    for block in blocks {
        let key = (block.device, block.holder.clone().unwrap_or_default(), block.form.and_then(Form::dtype));
        members.entry(key).or_default().push(block);
    }
    let groups = members.into_iter().map(|((device, holder, dtype), blocks)| {
        let shape_of = |block: &Block<'_>| block.form.map(|form| form.shape.to_vec());
        let shape = blocks.iter().max_by_key(|block| block.bytes).and_then(|block| shape_of(block));
        TensorGroup {
            device,
            bytes: blocks.iter().fold(0, |sum, block| block.bytes.saturating_add(sum)),
            count: blocks.len() as u64,
            dtype: dtype.map(String::from),
            shapes_differ: blocks.iter().any(|block| shape_of(block) != shape),
            shape,
            held_by: holder.path.as_deref().map(String::from),
            role: holder.role,
            only_in_cycle: holder.is_garbage,
        }
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|group| Reverse(group.bytes));
    let mut rest = BTreeMap::new();
    for TensorGroup { device, bytes, count, .. } in groups.split_off(groups.len().min(MAX_GROUPS)) {
        let held_by = Some("<smaller holders>".into());
        let sum = rest.entry(device).or_insert(TensorGroup { device, held_by, ..TensorGroup::default() });
        (sum.bytes, sum.count) = (sum.bytes.saturating_add(bytes), sum.count + count);
    }
    groups.extend(rest.into_values());
    groups
}

fn devices(blocks: &[Block], totals: &BTreeMap<u32, Totals>, knows_blocks: bool) -> Vec<Device> {
    let mut sums: BTreeMap<u32, (u64, u64)> = totals.keys().map(|device| (*device, (0, 0))).collect();
    for block in blocks {
        let Some(device) = block.device else { continue };
        let (all, allocators) = sums.entry(device).or_default();
        *all = all.saturating_add(block.bytes);
        *allocators = allocators.saturating_add(if block.is_allocators || !knows_blocks { block.bytes } else { 0 });
    }
    let devices = sums.into_iter().map(|(device, (tensor_bytes, allocators))| {
        let totals = totals.get(&device);
        Device {
            device,
            tensor_bytes,
            allocated_bytes: totals.map(|it| it.allocated_bytes),
            reserved_bytes: totals.map(|it| it.reserved_bytes),
            unaccounted_bytes: totals.and_then(|it| it.allocated_bytes.checked_sub(allocators)),
        }
    });
    devices.collect()
}

/// The largest groups of objects, and then the rest by type.
pub fn objects(walk: &Walk, objects: &mut Objects) -> Vec<ObjectGroup> {
    let mut large: Vec<_> = walk.tallies().filter(|(_, tally)| tally.bytes >= MIN_GROUP_BYTES).collect();
    large.sort_by_key(|(path, tally)| (Reverse(tally.bytes), *path));
    let small = large.split_off(large.len().min(MAX_GROUPS));
    let add = |sum: &mut (u64, u64), count: u64, bytes: u64| *sum = (sum.0 + count, sum.1.saturating_add(bytes));

    let mut by_class = FxHashMap::default();
    for (_, tally) in walk.tallies().filter(|(_, tally)| tally.bytes < MIN_GROUP_BYTES).chain(small) {
        add(
            &mut by_class.entry(tally.class.address).or_insert((&tally.class.name, (0, 0))).1,
            tally.count,
            tally.bytes,
        );
    }
    let mut rest: Vec<_> = by_class.into_values().collect();
    rest.sort_by_key(|(name, (_, bytes))| (Reverse(*bytes), *name));

    // Two paths, or two types, can have the same name.
    let mut sums = BTreeMap::new();
    for (path, tally) in large {
        let key = (tally.class.name.as_str(), Some(path_text(walk, objects, path)));
        add(sums.entry(key).or_default(), tally.count, tally.bytes);
    }
    for (rank, (name, (count, bytes))) in rest.into_iter().enumerate() {
        add(sums.entry((if rank < MAX_TYPES { name } else { "<other types>" }, None)).or_default(), count, bytes);
    }
    let groups = sums.into_iter();
    groups
        .map(|((name, held_by), (count, bytes))| ObjectGroup { type_name: name.into(), bytes, count, held_by })
        .collect()
}
