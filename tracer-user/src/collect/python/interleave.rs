//! Merges Python frames into a native stack.

#[derive(Debug, PartialEq, Eq)]
pub enum Step<T> {
    Native(u64),
    Python(T),
}

/// Puts each group of Python frames just inside the native frame of the evaluator that runs it. All lists are innermost
/// first. `cut` stands for the Python frames that are missing at the outer end.
///
/// The innermost evaluator may have no group: it calls out before it has set its frame up, and after it has removed it.
/// So the two are matched from the outer end where both reach it.
///
/// There can also be more groups than evaluators: before 3.12, `throw` links the frame of each generator that it passes
/// through, and runs none of them. Which those are is not known, so the outermost evaluator takes the surplus.
pub fn interleave<T>(
    native: &[u64],
    evaluates: impl Fn(u64) -> bool,
    native_is_whole: bool,
    mut groups: Vec<Vec<T>>,
    cut: Option<T>,
) -> Vec<Step<T>> {
    let (evaluators, mut idle) = (native.iter().filter(|pc| evaluates(**pc)).count(), 0);
    match (cut, groups.last_mut()) {
        (Some(cut), Some(last)) => last.push(cut),
        (Some(cut), None) => groups.push(vec![cut]),
        (None, _) if native_is_whole => idle = evaluators.saturating_sub(groups.len()),
        (None, _) => {}
    }
    if native_is_whole && (1..groups.len()).contains(&evaluators) {
        let surplus = groups.split_off(evaluators);
        groups[evaluators - 1].extend(surplus.into_iter().flatten());
    }
    let mut groups = std::iter::repeat_with(Vec::new).take(idle).chain(groups);
    let mut steps = Vec::with_capacity(native.len());
    for pc in native {
        if evaluates(*pc) {
            steps.extend(groups.next().into_iter().flatten().map(Step::Python));
        }
        steps.push(Step::Native(*pc));
    }
    steps.extend(groups.flatten().map(Step::Python));
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Native frames are digits, of which 0 is the evaluator; Python frames are letters.
    fn merged(native: &str, whole: bool, groups: &[&str], cut: Option<char>) -> String {
        let native: Vec<u64> = native.bytes().map(u64::from).collect();
        let groups = groups.iter().map(|group| group.chars().collect()).collect();
        let show = |step| match step {
            Step::Native(pc) => char::from(pc as u8),
            Step::Python(frame) => frame,
        };
        interleave(&native, |pc| pc == u64::from(b'0'), whole, groups, cut).into_iter().map(show).collect()
    }

    #[test]
    fn groups_stand_inside_their_evaluators() {
        assert_eq!(merged("10203", true, &["ab", "c"], None), "1ab02c03");
    }

    #[test]
    fn an_evaluator_without_frames_is_the_innermost() {
        assert_eq!(merged("10203", true, &["c"], None), "102c03");
    }

    #[test]
    fn groups_without_an_evaluator_stay_inside_the_outermost() {
        assert_eq!(merged("10203", true, &["a", "b", "c", "de"], None), "1a02bcde03");
        assert_eq!(merged("102", true, &["a", "b"], Some('?')), "1ab?02");
        assert_eq!(merged("12", true, &["a"], None), "12a");
    }

    #[test]
    fn python_frames_outlast_a_short_native_stack() {
        assert_eq!(merged("102", false, &["a", "b", "c"], None), "1a02bc");
    }

    #[test]
    fn missing_frames_are_marked_where_they_begin() {
        assert_eq!(merged("10203", true, &["a"], Some('?')), "1a?0203");
        assert_eq!(merged("10203", true, &[], Some('?')), "1?0203");
    }
}
