//! Matches a symbol against the name of a function as people type it.

use crate::symbols;

/// Whether a symbol is the function that a user calls `name`: by the symbol itself, or by its demangled name with or
/// without scope, template arguments and parameters. The compiler's clones count, and its split-off parts do not.
pub fn is_named(symbol: &[u8], name: &str) -> bool {
    let last = name.split(['(', '<']).next().unwrap_or(name).rsplit([':', ' ']).next().unwrap_or(name);
    if symbol == name.as_bytes() {
        return true;
    }
    if memchr::memmem::find(symbol, last.as_bytes()).is_none() {
        return false;
    }
    let mut parts = symbol.split(|byte| *byte == b'.');
    let base = parts.next().unwrap_or(symbol);
    if parts.any(|part| matches!(part, b"cold" | b"part")) {
        return false;
    }
    let full = symbols::demangle(base).replace("(anonymous namespace)::", "");
    let bare = without(&full, '(', ')');
    let bare = bare.trim_end_matches(" const");
    let ends_in_name = |text: &str| {
        text.strip_suffix(name).is_some_and(|before| before.is_empty() || before.ends_with([':', ' ', '*', '&']))
    };
    base == name.as_bytes() || [&full, bare, &without(bare, '<', '>')].into_iter().any(ends_in_name)
}

/// Removes the brackets from `text`, with all that is between them.
fn without(text: &str, open: char, close: char) -> String {
    let mut depth = 0usize;
    let outside = |character: &char| {
        depth += usize::from(*character == open);
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(*character == close));
        is_outside
    };
    text.chars().filter(outside).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_goes_by_the_names_that_people_type() {
        let method = "_ZNK3app5Model7forwardEi";
        for (symbol, name, expected) in [
            ("step", "step", true),
            ("step.constprop.0", "step", true),
            ("step.cold", "step", false),
            ("step.part.0", "step", false),
            ("substep", "step", false),
            (method, method, true),
            (method, "forward", true),
            (method, "Model::forward", true),
            (method, "app::Model::forward(int) const", true),
            (method, "Model", false),
            (method, "Other::forward", false),
            ("_Z2T1IfEvPT_", "T1", true),
            ("_Z2T1IfEvPT_", "T1<float>", true),
            ("_Z2T1IfEvPT_", "T1<int>", false),
            ("_ZN12_GLOBAL__N_14stepEv", "step", true),
            ("_ZZ4stepvENKUlvE_clEv", "step", false),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "fmt::write", true),
        ] {
            assert_eq!(is_named(symbol.as_bytes(), name), expected, "{symbol} as {name}");
        }
    }
}
