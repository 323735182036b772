//! Takes the layout of a communicator from the library's DWARF.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use gimli::{AttributeValue, DebuggingInformationEntry, EndianSlice, LittleEndian, UnitOffset, UnitRef};

use super::layout::{KINDS, Layout};

/// Nearly every unit of NCCL defines the struct, so only damaged data takes this long.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How many typedefs and arrays may lie between a member and a type that states its size.
const MAX_TYPE_DEPTH: u32 = 8;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// `section` gives the bytes of a section by its name.
pub fn layout<'a>(section: impl Fn(&str) -> Option<&'a [u8]>) -> Option<Layout> {
    let load = |id: gimli::SectionId| Ok::<_, ()>(Reader::new(section(id.name()).unwrap_or_default(), LittleEndian));
    let (dwarf, deadline) = (gimli::Dwarf::load(load).ok()?, Instant::now() + TIMEOUT);
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()?.filter(|_| Instant::now() < deadline) {
        let Ok(unit) = dwarf.unit(header) else { continue };
        let unit = unit.unit_ref(&dwarf);
        if let Some(definition) = definition(unit) {
            return members(unit, definition);
        }
    }
    None
}

fn name<'a>(unit: UnitRef<Reader<'a>>, entry: &DebuggingInformationEntry<Reader<'a>>) -> Option<&'a [u8]> {
    Some(unit.attr_string(entry.attr_value(gimli::DW_AT_name).ok()??).ok()?.slice())
}

fn number(entry: &DebuggingInformationEntry<Reader>, attribute: gimli::DwAt) -> Option<u64> {
    entry.attr_value(attribute).ok()??.udata_value()
}

/// Looks among the unit's outermost entries for the one that defines `struct ncclComm`.
fn definition(unit: UnitRef<Reader>) -> Option<UnitOffset> {
    let mut tree = unit.entries_tree(None).ok()?;
    let mut children = tree.root().ok()?.children();
    while let Some(child) = children.next().ok()? {
        let entry = child.entry();
        if entry.tag() == gimli::DW_TAG_structure_type && entry.has_children() && name(unit, entry) == Some(b"ncclComm")
        {
            return Some(entry.offset());
        }
    }
    None
}

fn members(unit: UnitRef<Reader>, definition: UnitOffset) -> Option<Layout> {
    let (mut tree, mut members) = (unit.entries_tree(Some(definition)).ok()?, BTreeMap::new());
    let mut children = tree.root().ok()?.children();
    while let Some(child) = children.next().ok()? {
        members.extend(name(unit, child.entry()).map(|name| (name, child.entry().offset())));
    }
    // A member of another size has changed its meaning.
    let offset = |name: &str, bytes: usize| {
        let member = *members.get(name.as_bytes())?;
        let offset = number(&unit.entry(member).ok()?, gimli::DW_AT_data_member_location)?;
        (size(unit, member, MAX_TYPE_DEPTH)? == bytes as u64).then_some(offset)
    };
    Some(Layout {
        hash: offset("commHash", 8)?,
        rank: offset("rank", 4)?,
        size: offset("nRanks", 4)?,
        counts: offset("seqNumber", 8 * KINDS),
        end: offset("endMagic", 8),
        is_from_code: false,
    })
}

/// The bytes of a member or a type.
fn size(unit: UnitRef<Reader>, offset: UnitOffset, depth: u32) -> Option<u64> {
    let mut entries = unit.entries_at_offset(offset).ok()?;
    let entry = entries.next_dfs().ok()??.1;
    if let Some(bytes) = number(entry, gimli::DW_AT_byte_size) {
        return Some(bytes);
    }
    let AttributeValue::UnitRef(inner) = entry.attr_value(gimli::DW_AT_type).ok()?? else { return None };
    let bytes = size(unit, inner, depth.checked_sub(1)?)?;
    if entry.tag() != gimli::DW_TAG_array_type {
        return Some(bytes);
    }
    let range = entries.next_dfs().ok()??.1;
    let length = number(range, gimli::DW_AT_count).or_else(|| number(range, gimli::DW_AT_upper_bound)?.checked_add(1));
    bytes.checked_mul(length?)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;
    use crate::dump::nccl::samples::{ABBREVIATIONS, UNIT, layout_in as of};

    #[test]
    fn a_member_of_another_size_is_not_taken() {
        let expected = Layout { hash: 16, rank: 24, size: 28, counts: None, end: None, is_from_code: false };
        assert_eq!(of(&[ABBREVIATIONS, UNIT].concat()), Some(expected));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damaged_data_gives_no_counters(damage in vec(any::<(Index, u8)>(), 1..4)) {
            let mut bytes = [ABBREVIATIONS, UNIT].concat();
            for (index, byte) in damage {
                *index.get_mut(&mut bytes) = byte;
            }
            prop_assert_eq!(of(&bytes).and_then(|layout| layout.counts), None);
        }
    }
}
