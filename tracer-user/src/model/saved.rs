//! The trait that all saved data implements, and the macro that implements it from a list of a struct's fields.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::edit::{Edit, time};
use crate::{
    collect::event::{KernelId, Shape},
    probes::api::{Direction, Layer, Space},
    symbols::{Code, Cut, Location, LocationId, Stack, StackId},
    target::{Pid, ProcessId},
};

/// Bounds floating-point numbers, so that their sums stay finite.
const MAX_FLOAT: f64 = 1e100;

/// Data that a recording holds. Implement it with [`saved!`].
pub(crate) trait Saved {
    /// The weight of every value, if they all have the same. A map of them is then weighed without being walked.
    const WEIGHT: Option<usize> = None;

    /// Remaps, filters or validates the value. Returns `false` if the map entry or list item that holds it must go.
    fn edit(&mut self, edit: &mut Edit) -> bool;

    /// Roughly how many numbers the value holds. A recording merges old intervals to bound the sum.
    fn weight(&self) -> usize {
        Self::WEIGHT.unwrap_or(0)
    }

    /// Takes over the state that an interval holds only when it changes, from one that a filter by time has dropped.
    fn inherit(&mut self, _earlier: &Self) {}
}

/// Implements [`Saved`] for a struct, and with `: Merge` also [`Merge`](super::Merge). It does not compile unless every
/// field is named, and the type of every field has those traits. For a field that is missing, the compiler says
/// "pattern requires `..` due to inaccessible fields".
///
/// | After a field | Meaning |
/// |---|---|
/// | `as ROLE` | The function edits the field. A time, thread, device or region needs one: see [`super::edit`] |
/// | `merged_by RULE` | The function merges the field, which is otherwise a sum: see [`super::merge`] |
/// | `carried_by RULE` | The field is a map of state. The function gives what a later interval inherits of a value |
///
/// | After the fields | Meaning |
/// |---|---|
/// | `weight = N;` | Every value has this weight. Without it, a value weighs as much as its fields |
/// | `weight += CLOSURE;` | A value weighs this much more than its fields |
/// | `keep = CLOSURE;` | An edit that needs several fields at once. It returns whether the value stays |
macro_rules! saved {
    ($type:ident: Merge {
        $($field:ident $(as $role:ident)? $(merged_by $rule:ident)? $(carried_by $carry:path)?),+ $(,)?
    } $($clauses:tt)*) => {
        saved! { $type { $($field $(as $role)? $(carried_by $carry)?),+ } $($clauses)* }

        impl $crate::model::Merge for $type {
            #[inline]
            fn absorb(&mut self, later: &Self) {
                $crate::model::merge_fields!(self, later: $($field $(merged_by $rule)?),+);
            }
        }
    };
    (
        $type:ident $(<$param:ident>)? { $($field:ident $(as $role:ident)? $(carried_by $carry:path)?),+ $(,)? }
        $(weight = $weight:literal;)? $(weight += $more:expr;)? $(keep = $keep:expr;)?
    ) => {
        impl$(<$param: $crate::model::Saved>)? $crate::model::Saved for $type$(<$param>)? {
            $(const WEIGHT: Option<usize> = Some($weight);)?

            fn edit(&mut self, edit: &mut $crate::model::Edit) -> bool {
                let Self { $($field: _),+ } = self;
                $(saved!(@first $($role,)? $crate::model::Saved::edit)(&mut self.$field, edit))&&+
                    $(&& ($keep as fn(&mut Self, &mut $crate::model::Edit) -> bool)(self, edit))?
            }

            fn weight(&self) -> usize {
                let of_fields = || 0 $(+ $crate::model::Saved::weight(&self.$field))+;
                Self::WEIGHT.unwrap_or_else(of_fields) $(+ ($more as fn(&Self) -> usize)(self))?
            }

            fn inherit(&mut self, earlier: &Self) {
                $($crate::model::Saved::inherit(&mut self.$field, &earlier.$field);)+
                $($(for (key, value) in &earlier.$field {
                    self.$field.entry(key.to_owned()).or_insert_with(|| $carry(value));
                })?)+
            }
        }
    };
    (@first $function:path $(, $fallback:path)?) => { $function };
}
pub(crate) use saved;

/// Implements [`Saved`] for types that hold no id and no time, and so are the same after any edit.
macro_rules! plain {
    ($($type:ty),+) => {$(
        impl $crate::model::Saved for $type {
            const WEIGHT: Option<usize> = Some(0);

            fn edit(&mut self, _: &mut $crate::model::Edit) -> bool {
                true
            }
        }
    )+};
}
pub(crate) use plain;

plain!(bool, i32, i64, u32, u64, String, Arc<str>, Code, Cut, Direction, Layer, Location, Pid, Shape, Space);
saved! { Stack { locations, cut } }

/// Implements [`Saved`] for types of id. Each comes with its new value under an [`IdMap`](super::edit::IdMap), or `None`.
macro_rules! saved_ids {
    ($($type:ty: |$id:ident, $ids:ident| $new:expr;)+) => {$(
        impl $crate::model::Saved for $type {
            fn edit(&mut self, edit: &mut $crate::model::Edit) -> bool {
                let ($id, $crate::model::Edit::Remap($ids)) = (*self, edit) else { return true };
                Option::from($new).map(|new| *self = new).is_some()
            }
        }
    )+};
}
pub(crate) use saved_ids;

saved_ids! {
    ProcessId: |id, ids| ids.processes.get(&id).copied();
    KernelId: |id, ids| *ids.kernels.get(&id).unwrap_or(&id);
    LocationId: |id, ids| Self(id.0.saturating_add(ids.location_offset));
    StackId: |id, ids| Self(id.0.saturating_add(ids.stack_offset));
}

impl Saved for f64 {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        edit.accepts(self.abs() <= MAX_FLOAT)
    }
}

impl<T: Saved> Saved for Option<T> {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        self.as_mut().is_none_or(|value| value.edit(edit))
    }

    fn weight(&self) -> usize {
        weigh(self.iter())
    }
}

impl<A: Saved, B: Saved> Saved for (A, B) {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        self.0.edit(edit) && self.1.edit(edit)
    }
}

impl<A: Saved, B: Saved, C: Saved> Saved for (A, B, C) {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        self.0.edit(edit) && self.1.edit(edit) && self.2.edit(edit)
    }
}

impl<T: Saved> Saved for Vec<T> {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        self.retain_mut(|item| item.edit(edit));
        true
    }

    fn weight(&self) -> usize {
        weigh(self.iter())
    }
}

impl<K: Saved + Ord + Clone, V: Saved> Saved for BTreeMap<K, V> {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        edit_map(self, edit, K::edit)
    }

    fn weight(&self) -> usize {
        weigh(self.values())
    }
}

/// The role of a time with what was so at that time.
pub(crate) fn timed(pair: &mut Option<(u64, impl Saved)>, edit: &mut Edit) -> bool {
    pair.as_mut().is_none_or(|(ns, value)| time(ns, edit) && value.edit(edit))
}

/// Edits a map whose keys have the role `edit_key`. The map itself always stays.
pub(crate) fn edit_map<K: Ord + Clone, V: Saved>(
    map: &mut BTreeMap<K, V>,
    edit: &mut Edit,
    edit_key: impl Fn(&mut K, &mut Edit) -> bool,
) -> bool {
    match edit {
        Edit::Remap(_) => {
            let edited =
                |(mut key, mut value): (K, V)| (edit_key(&mut key, edit) && value.edit(edit)).then_some((key, value));
            *map = mem::take(map).into_iter().filter_map(edited).collect();
        }
        // Any key is a possible one.
        Edit::Validate(_) => map.retain(|_, value| value.edit(edit)),
        _ => map.retain(|key, value| edit_key(&mut key.clone(), edit) && value.edit(edit)),
    }
    true
}

fn weigh<'a, T: Saved + 'a>(values: impl ExactSizeIterator<Item = &'a T>) -> usize {
    match T::WEIGHT {
        Some(each) => each * values.len(),
        None => values.map(T::weight).sum(),
    }
}
