//! Finds the fields of structs that an arm64 function uses. An instruction has room only for a small offset, so a large
//! one is first added to the base, or put in the index register.

use super::{
    instruction::{Index, Operation, SP},
    values::{Value, Values, follow},
};
use crate::arch::Field;

/// What has been added to a register since it was loaded: a constant, and perhaps an index with this shift.
#[derive(Clone, Copy, Default)]
struct Added {
    offset: u64,
    shift: Option<u32>,
}

impl Added {
    fn with(self, index: Index, added: &[Self; 32], values: &Values) -> Self {
        let (offset, shift) = match values.of(index.register) {
            Value::Constant(value) => (value, None),
            _ => (added[index.register].offset, Some(index.shift)),
        };
        Self { offset: self.offset.wrapping_add(offset << index.shift), shift: shift.or(self.shift) }
    }
}

pub fn find(function: &[u8]) -> Vec<Field> {
    let (mut found, mut added) = (Vec::new(), [Added::default(); 32]);
    for (instruction, values) in follow(function, 0) {
        let sum = match instruction.operation {
            Operation::Add { to, from, value } => {
                Some((to, Added { offset: added[from].offset.wrapping_add(value), ..added[from] }))
            }
            Operation::Sum { to, from, index } => match values.of(from) {
                Value::Constant(offset) if index.shift == 0 => {
                    let other = added[index.register];
                    Some((to, Added { offset: other.offset.wrapping_add(offset), ..other }))
                }
                _ => Some((to, added[from].with(index, &added, &values))),
            },
            Operation::Memory(access) | Operation::Atomic(access)
                if access.base != SP && values.of(access.base).number().is_none() =>
            {
                let base = added[access.base];
                let Added { offset, shift } = access.index.map_or(base, |index| base.with(index, &added, &values));
                let (bytes, is_indexed) = (access.bytes, shift == Some(access.bytes.ilog2()));
                for before in [0, bytes as u64].into_iter().take(1 + usize::from(access.is_pair)) {
                    found.push(Field {
                        offset: offset.wrapping_add(access.offset).wrapping_add(before),
                        bytes,
                        is_indexed,
                    });
                }
                None
            }
            // From GCC 10 an atomic increment is a call such as `__aarch64_ldadd8_relax(1, address)`.
            Operation::Call(_) if values.of(0) == Value::Constant(1) && added[1].shift == Some(3) => {
                found.push(Field { offset: added[1].offset, bytes: 8, is_indexed: true });
                None
            }
            _ => None,
        };
        for (register, added) in added.iter_mut().enumerate() {
            let is_call = matches!(instruction.operation, Operation::Call(_) | Operation::CallTo(_));
            if instruction.writes & 1 << register != 0 || !instruction.falls_through() || (is_call && register < 19) {
                *added = Added::default();
            }
        }
        if let Some((to, sum)) = sum.filter(|(to, _)| *to != SP) {
            added[to] = sum;
        }
    }
    found
}
