//! Decodes CPython's three formats of line table.

use gputrace_ebpf::python::Part;

/// The line of the instruction that lies `offset` bytes into the bytecode. `None` if it has none, or the table was cut
/// before it.
pub fn line_at(minor: u16, table: &[u8], first_line: i64, offset: u32) -> Option<u32> {
    let change = match minor {
        ..=9 => by_starts(table, offset),
        10 => by_ranges(table, offset),
        _ => by_locations(table, offset),
    };
    (first_line + change?).try_into().ok()
}

/// Reads a `co_lnotab`. Each entry has the distance to the start of the next line, and how the line changes there.
fn by_starts(table: &[u8], offset: u32) -> Option<i64> {
    let (mut start, mut line) = (0, 0);
    for [distance, change] in table.as_chunks().0 {
        start += u32::from(*distance);
        if offset < start {
            return Some(line);
        }
        line += i64::from(change.cast_signed());
    }
    // The last line has no end, so only its length tells that a table is whole.
    ((table.len() as u64) < Part::Lines.max_length()).then_some(line)
}

/// Reads the `co_linetable` of 3.10. Each entry has the length of a range, and how the line changes at its start.
fn by_ranges(table: &[u8], offset: u32) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for [length, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|change| *change != i8::MIN);
        line += i64::from(change.unwrap_or(0));
        end += u32::from(*length);
        if offset < end {
            return change.map(|_| line);
        }
    }
    None
}

/// Reads the `co_linetable` of 3.11 and later. Only the first byte of an entry has its top bit set; it holds the
/// entry's form, and its length in instructions.
fn by_locations(table: &[u8], offset: u32) -> Option<i64> {
    const NO_LOCATION: u8 = 15;
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        end += 2 * (u32::from(entry[0] & 7) + 1);
        if offset < end {
            return (form != NO_LOCATION).then_some(line);
        }
    }
    None
}

/// Reads a varint with six bits to a byte, lowest first, and a seventh if more follow. The lowest bit of all is the
/// sign.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let number = bytes[..=last].iter().rev().fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_instruction_without_a_line_gets_none() {
        assert_eq!(
            [0, 2, 4, 6].map(|at| line_at(10, &[2, 1, 2, 0x80, 2, 0xff], 7, at)),
            [Some(8), None, Some(7), None]
        );
        let table = [0xe8, 0x48, 0x03, 0xf8, 0xe8, 0x03];
        assert_eq!([0, 2, 4, 6].map(|at| line_at(11, &table, 7, at)), [Some(107), None, Some(106), None]);
    }

    #[test]
    fn the_last_line_of_3_9_runs_to_the_end_unless_the_table_was_cut() {
        let table = [0, 1, 4, 2];
        assert_eq!([0, 2, 4, 90].map(|at| line_at(9, &table, 7, at)), [Some(8), Some(8), Some(10), Some(10)]);
        let cut = [2, 1].repeat(128 << 10);
        assert_eq!([6, 300_000].map(|at| line_at(9, &cut, 7, at)), [Some(10), None]);
    }

    proptest! {
        #[test]
        fn any_bytes_can_be_read(minor in 9..15u16, table: Vec<u8>, first_line: i32, offset in 0..4096u32) {
            line_at(minor, &table, first_line.into(), offset);
        }
    }
}
