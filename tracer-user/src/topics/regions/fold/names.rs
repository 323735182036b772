//! Keeps names that never repeat, such as `step 1` and `step 2`, from using up the room for regions.
//!
//! A name is either kept from its first pass on, or shares a name with others from its first pass on. So the count
//! under each name is whole.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::MAX_REGIONS;

/// The most names that differ only in their numbers and are kept apart. It is enough for the layers of a model.
const MAX_PER_PATTERN: usize = 256;
/// From `CROWDED` regions on no new numbered name is kept, and from `FULL` on no new name at all. The room that is left
/// is for the regions inside those that share a name.
const CROWDED: usize = MAX_REGIONS / 10 * 7;
const FULL: usize = MAX_REGIONS / 10 * 8;
const OTHER_NAMES: &str = "(other names)";

#[derive(Default)]
pub struct RegionNames {
    kept: FxHashSet<Arc<str>>,
    /// How many kept names have each pattern.
    patterns: FxHashMap<Box<str>, usize>,
    /// A scratch buffer, which is a field so that its memory is reused.
    pattern: String,
}

impl RegionNames {
    pub fn get(&self, name: &str) -> Option<&Arc<str>> {
        self.kept.get(name)
    }

    /// Interns a name.
    pub fn keep(&mut self, name: &str) -> Arc<str> {
        keep(&mut self.kept, name)
    }

    /// Returns the name that a pass counts under, given the number of regions so far, and whether other names share it.
    pub fn choose(&mut self, name: &str, regions: usize) -> (Arc<str>, bool) {
        if let Some(kept) = self.kept.get(name) {
            return (kept.clone(), false);
        }
        write_pattern(name, &mut self.pattern);
        let (pattern, is_numbered) = (self.pattern.as_str(), self.pattern != name);
        if is_numbered && regions < CROWDED && self.patterns.get(pattern).is_none_or(|kept| *kept < MAX_PER_PATTERN) {
            *self.patterns.entry(pattern.into()).or_default() += 1;
            (keep(&mut self.kept, name), false)
        } else if regions < FULL || self.kept.contains(pattern) {
            (keep(&mut self.kept, pattern), is_numbered)
        } else {
            (keep(&mut self.kept, OTHER_NAMES), true)
        }
    }
}

fn keep(kept: &mut FxHashSet<Arc<str>>, name: &str) -> Arc<str> {
    kept.get(name).cloned().unwrap_or_else(|| {
        let name = Arc::<str>::from(name);
        kept.insert(name.clone());
        name
    })
}

/// Returns the name under which a numbered name counts once it is not kept.
pub fn pattern_of(name: &str) -> String {
    let mut pattern = String::new();
    write_pattern(name, &mut pattern);
    pattern
}

/// Writes the name with a `#` for each run of digits, and for each word that is a hexadecimal number.
fn write_pattern(name: &str, pattern: &mut String) {
    pattern.clear();
    let is_separator = |c: char| !c.is_alphanumeric();
    for piece in name.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let digits = word.strip_prefix("0x").unwrap_or(word);
        if word.bytes().any(|c| c.is_ascii_digit()) && digits.bytes().all(|c| c.is_ascii_hexdigit()) {
            pattern.push('#');
        } else {
            let mut is_in_number = false;
            for c in word.chars() {
                let was_in_number = std::mem::replace(&mut is_in_number, c.is_ascii_digit());
                pattern.extend(if is_in_number { (!was_in_number).then_some('#') } else { Some(c) });
            }
        }
        pattern.push_str(&piece[word.len()..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_any_form_leave_the_same_pattern() {
        for (name, expected) in [
            ("step 12", "step #"),
            ("ProfilerStep#40", "ProfilerStep##"),
            ("aten::add, seq = 7, op_id = 99", "aten::add, seq = #, op_id = #"),
            ("größe12 é3x", "größe# é#x"),
            ("request 3f2a-9c01 at 0x7f00ab", "request #-# at #"),
            ("add face", "add face"),
        ] {
            assert_eq!(pattern_of(name), expected);
        }
    }
}
