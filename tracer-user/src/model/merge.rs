//! How the data of one stretch of time takes in that of the next.

use std::collections::BTreeMap;

/// Data that can take in the data of a later time. Sums saturate, since a failed call can ask for any number of bytes.
pub trait Merge {
    fn absorb(&mut self, later: &Self);
}

impl Merge for u64 {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        *self = self.saturating_add(*later);
    }
}

impl<T: Merge + Clone> Merge for Option<T> {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        match (&mut *self, later) {
            (Some(value), Some(later)) => value.absorb(later),
            (None, _) => self.clone_from(later),
            (_, None) => {}
        }
    }
}

impl<K: Ord + Clone, V: Merge + Clone> Merge for BTreeMap<K, V> {
    fn absorb(&mut self, later: &Self) {
        for (key, later) in later {
            self.entry(key.clone()).and_modify(|value| value.absorb(later)).or_insert_with(|| later.clone());
        }
    }
}

/// Merges the fields of `$later` into those of `$earlier`, which are both a `Self`.
///
/// A field merges through [`Merge`], or through the function after `merged_by`. Those after `except` are left to the
/// caller. It does not compile unless every field is named, or the list ends in `; ..`, which is not for saved data.
macro_rules! merge_fields {
    ($earlier:ident, $later:ident: $($field:ident),+; ..) => {
        $($crate::model::Merge::absorb(&mut $earlier.$field, &$later.$field);)+
    };
    ($earlier:ident, $later:ident: $($field:ident $(merged_by $rule:ident)?),+ $(; except $($other:ident),+)?) => {
        let Self { $($field: _,)+ $($($other: _),+)? } = $later;
        $($crate::model::merge_fields!(@first $($rule,)? $crate::model::Merge::absorb)(
            &mut $earlier.$field,
            &$later.$field,
        );)+
    };
    (@first $function:path $(, $fallback:path)?) => { $function };
}
pub(crate) use merge_fields;

/// Keeps the earlier value.
pub(crate) fn unchanged<T>(_: &mut T, _later: &T) {}

/// Takes the later value.
pub(crate) fn latest<T: Clone>(value: &mut T, later: &T) {
    value.clone_from(later);
}

/// Takes the greater value.
pub(crate) fn highest<T: Ord + Copy>(value: &mut T, later: &T) {
    *value = (*value).max(*later);
}

/// Widens a minimum and a maximum to cover the later ones.
#[inline]
pub(crate) fn widest(range: &mut Option<(u64, u64)>, later: &Option<(u64, u64)>) {
    if let Some((min, max)) = *later {
        *range = Some(range.map_or((min, max), |range| (range.0.min(min), range.1.max(max))));
    }
}
