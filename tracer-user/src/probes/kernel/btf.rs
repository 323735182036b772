//! Reads struct layouts from BTF, in place. A general parser indexes all of the kernel's types by name, which takes as
//! long as the rest of an attach.

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;

type Word = [u8; 4];

pub struct Btf<'a> {
    /// The types are in the order of their ids, which start at 1.
    types: Vec<Type<'a>>,
    strings: &'a [u8],
}

struct Type<'a> {
    name: u32,
    kind: u32,
    /// If this is set, the top byte of each member's offset is the width of a bit field.
    has_bit_fields: bool,
    size: u32,
    /// For a struct or a union, a name, a type and an offset in bits for each member.
    rest: &'a [Word],
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [magic, header, types_at, types_length, strings_at, strings_length] =
            bytes.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
        let body = bytes.get(header as usize..).filter(|_| magic & 0x00ff_ffff == MAGIC_AND_VERSION)?;
        let section = |at: u32, length: u32| body.get(at as usize..)?.get(..length as usize);
        let mut words = section(types_at, types_length)?.as_chunks().0;
        let types = std::iter::from_fn(|| Type::take(&mut words)).collect();
        Some(Self { types, strings: section(strings_at, strings_length)? })
    }

    /// Whether anything has this name.
    pub fn has(&self, name: &str) -> bool {
        memchr::memmem::find(self.strings, format!("\0{name}\0").as_bytes()).is_some()
    }

    /// The size of a struct, in bytes.
    pub fn size(&self, name: &str) -> Option<u32> {
        Some(self.named_struct(name)?.size)
    }

    /// The offset of a struct's member, in bytes.
    pub fn offset(&self, name: &str, member: &str) -> Option<u32> {
        self.find(self.named_struct(name)?, member)
    }

    fn named_struct(&self, name: &str) -> Option<&Type<'a>> {
        self.types.iter().find(|found| found.kind == STRUCT && self.is_named(found.name, name))
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        let after = self.strings.get(at as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        after.is_some_and(|after| after.first() == Some(&0))
    }

    /// Finds a member's offset, also inside anonymous structs and unions.
    fn find(&self, parent: &Type, wanted: &str) -> Option<u32> {
        parent.rest.as_chunks().0.iter().find_map(|member: &[Word; 3]| {
            let [name, id, bits] = member.map(u32::from_le_bytes);
            let offset = if parent.has_bit_fields { bits & 0x00ff_ffff } else { bits } / 8;
            if name != 0 {
                return self.is_named(name, wanted).then_some(offset);
            }
            let inner = self.types.get(id.checked_sub(1)? as usize)?;
            matches!(inner.kind, STRUCT | UNION).then(|| Some(offset + self.find(inner, wanted)?))?
        })
    }
}

impl<'a> Type<'a> {
    /// Reads the next type. Returns `None` at the end, and at an unknown kind. The lengths are those of
    /// `<linux/btf.h>`.
    fn take(words: &mut &'a [Word]) -> Option<Self> {
        let (head, after) = words.split_first_chunk()?;
        let [name, info, size] = head.map(u32::from_le_bytes);
        let (kind, count) = (info >> 24 & 0x7f, (info & 0x00ff_ffff) as usize);
        let length = match kind {
            // Pointers, declarations, qualifiers, floats and type tags.
            2 | 7..=12 | 16 | 18 => 0,
            // Integers, variables and declaration tags.
            1 | 14 | 17 => 1,
            // Arrays.
            3 => 3,
            // Enums and prototypes.
            6 | 13 => 2 * count,
            // Structs, unions, data sections and 64-bit enums.
            STRUCT | UNION | 15 | 19 => 3 * count,
            _ => return None,
        };
        let rest;
        (rest, *words) = after.split_at_checked(length)?;
        Some(Self { name, kind, has_bit_fields: info >> 31 != 0, size, rest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_past_bit_fields_and_in_nameless_unions() {
        let strings = b"\0int\0task\0pid\0flag\0mm\0";
        let (int, task, pid, flag, mm) = (1, 5, 10, 14, 19);
        // struct task { int pid; int flag: 1; union { int mm; }; }, after an enum that has the same name.
        let types = [
            &[int, 1 << 24, 4, 32][..],
            &[task, 6 << 24 | 1, 4, mm, 7],
            &[0, UNION << 24 | 1, 4, mm, 1, 0],
            &[task, 1 << 31 | STRUCT << 24 | 3, 12, pid, 1, 0, flag, 1, 1 << 24 | 32, 0, 3, 64],
        ]
        .concat();
        let length = 4 * types.len() as u32;
        let words = [&[MAGIC_AND_VERSION, 24, 0, length, length, strings.len() as u32], &types[..]].concat();
        let bytes = [bytemuck::cast_slice::<u32, u8>(&words), strings].concat();
        let btf = Btf::parse(&bytes).unwrap();
        let offsets = ["pid", "flag", "mm", "m"].map(|member| btf.offset("task", member));
        assert_eq!((offsets, btf.size("task")), ([Some(0), Some(4), Some(8), None], Some(12)));
        assert!(btf.has("flag") && !btf.has("lag") && Btf::parse(&bytes[..bytes.len() - 1]).is_none());
    }

    #[test]
    fn the_kernel_lays_out_a_public_struct_as_its_header_does() {
        let bytes = std::fs::read(crate::probes::kernel::BTF_PATH).unwrap();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.offset("rusage", "ru_nvcsw"), Some(std::mem::offset_of!(libc::rusage, ru_nvcsw) as u32));
        assert_eq!(btf.size("rusage"), Some(size_of::<libc::rusage>() as u32));
    }
}
