//! Shortens the names of kernels so that they still differ.
//!
//! PyTorch's kernels are instances of a few templates, and their names differ only after some dozens of characters.

use std::collections::BTreeMap;

use unicode_width::UnicodeWidthStr;

use crate::{report::without_parameters, text};

/// The columns that a name may take.
const WIDTH: usize = 72;

/// Returns the short form of each name that is too long.
pub(crate) fn of<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, String> {
    let long: BTreeMap<_, _> = names.filter(|name| name.width() > WIDTH).map(|name| (name, simplified(name))).collect();
    let mut uses = BTreeMap::<&str, usize>::new();
    long.values().for_each(|simple| *uses.entry(simple).or_default() += 1);
    let distinct: Vec<&str> =
        long.iter().map(|(name, simple)| if uses[&**simple] == 1 { &**simple } else { name }).collect();
    long.keys().copied().zip(text::elide_apart(&distinct, WIDTH)).collect()
}

/// Returns the name without its return type, its parameters, and the scope of each identifier.
fn simplified(name: &str) -> String {
    let name = without_parameters(name.strip_prefix("void ").unwrap_or(name)).replace("(anonymous namespace)::", "");
    let is_in_identifier = |character: char| character.is_alphanumeric() || character == '_';
    let parts = name.split_inclusive("::").map(|part| match part.strip_suffix("::") {
        Some(scope) if scope.ends_with(is_in_identifier) => scope.trim_end_matches(is_in_identifier),
        _ => part,
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_tells_pytorchs_kernels_apart_comes_into_view() {
        let name = |functor| {
            format!(
                "void at::native::vectorized_elementwise_kernel<4, at::native::{functor}<float>, std::array<char*, 2ul> >\
                 (int, at::native::(anonymous namespace)::Other)"
            )
        };
        let names = ["Fill", "Add"].map(name);
        let short = of(names.iter().map(String::as_str).chain(["VecAdd(int const*, int)"]));
        let expected =
            ["Add", "Fill"].map(|it| format!("vectorized_elementwise_kernel<4, {it}<float>, array<char*, 2ul> >"));
        assert_eq!(short.into_values().collect::<Vec<_>>(), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_that_differ_in_two_far_places_stay_distinct(
            filler in "[a-c<>:, é]{80,200}",
            marks in prop::collection::btree_set(("[A-C]{1,3}", "[A-C]{1,3}"), 1..12),
        ) {
            let names: Vec<_> = marks.iter().map(|(one, other)| format!("k{filler}{one} {filler}{other}")).collect();
            let short: BTreeSet<_> = of(names.iter().map(String::as_str)).into_values().collect();
            prop_assert!(short.len() == names.len() && short.iter().all(|name| name.width() <= WIDTH), "{short:#?}");
        }
    }
}
