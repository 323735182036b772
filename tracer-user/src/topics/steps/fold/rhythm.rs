//! Finds what marks a process's steps, in a window of its calls and regions.

use rustc_hash::FxHashMap;

/// The occurrences that show a rhythm: of a region, and of a pair of calls.
const LEAST_PASSES: usize = 3;
const LEAST_REPEATS: usize = 5;
/// A longer period wins only if this many pairs have it. A log line in every tenth step makes three.
const LEAST_PAIRS: usize = 4;
const FOLLOWERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Launch,
    Copy,
    Wait,
    Poll,
    Allocation,
    /// Another call that took long enough to matter.
    Other,
    /// A region begins.
    Region,
    /// A region begins that the user has named with `--region`, or whose name says that it is a step.
    Step,
}

impl Kind {
    /// Whether the order of such calls repeats in each step.
    pub fn is_work(self) -> bool {
        matches!(self, Self::Launch | Self::Copy | Self::Wait)
    }
}

/// A call, or the beginning of a region.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub start_ns: u64,
    pub end_ns: u64,
    /// It tells the kernel, the function or the region.
    pub token: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Boundary {
    Region(u32),
    /// The tokens of two calls in a row. One token alone may come in every layer of a model.
    Pair(u32, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rhythm {
    pub boundary: Boundary,
    /// The calls in a usual step. It is `None` for a step that the program has marked, whose work may vary.
    pub period: Option<u32>,
}

#[derive(Default)]
struct Occurrences {
    /// The number of calls before each.
    places: Vec<u32>,
    /// The time without a call just before them, in all.
    pause_ns: u64,
    is_step: bool,
}

impl Occurrences {
    /// Returns the usual distance, if nearly all of the time from the first to the last is in such distances, and that is
    /// most of the window of `calls`.
    fn period(&self, least: usize, calls: u32) -> Option<u32> {
        let mut distances: Vec<_> = self.places.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let middle = distances.len().checked_sub(least - 1).map(|_| distances.len() / 2)?;
        let usual = *distances.select_nth_unstable(middle).1;
        let regular: u32 = distances.iter().filter(|distance| is_about(**distance, usual)).sum();
        let span: u32 = distances.iter().sum();
        (usual != 0 && span >= calls / 2 && regular >= span - span / 5).then_some(usual)
    }

    /// Whether the same calls follow it most times. Among many pairs, some come at even distances by chance.
    fn repeats(&self, tokens: &[u32]) -> bool {
        let next = |place: u32| tokens.get(place as usize..place as usize + FOLLOWERS);
        2 * self.places.windows(2).filter(|pair| next(pair[0]) == next(pair[1])).count() >= self.places.len() - 1
    }
}

pub fn is_about(calls: u32, period: u32) -> bool {
    calls.abs_diff(period) <= period / 4
}

pub fn find(window: &[Mark]) -> Option<Rhythm> {
    let (mut all, mut calls, mut before) = (FxHashMap::<Boundary, Occurrences>::default(), 0, None::<Mark>);
    for mark in window {
        let boundary = match (mark.kind, before) {
            (Kind::Region | Kind::Step, _) => Some(Boundary::Region(mark.token)),
            (kind, before) => before.filter(|_| kind.is_work()).map(|before| Boundary::Pair(before.token, mark.token)),
        };
        if let Some(found) = boundary.map(|boundary| all.entry(boundary).or_default()) {
            found.places.push(calls);
            found.pause_ns += before.map_or(0, |before| mark.start_ns.saturating_sub(before.end_ns));
            found.is_step |= mark.kind == Kind::Step;
        }
        if mark.kind.is_work() {
            (calls, before) = (calls + 1, Some(*mark));
        }
    }
    let has_work = |it: &Occurrences| it.places.len() >= LEAST_PASSES && it.places.first() < it.places.last();
    let steps = all.iter().filter(|(_, it)| it.is_step && has_work(it));
    if let Some((boundary, _)) = steps.min_by_key(|(boundary, it)| (it.places.len(), it.places[0], **boundary)) {
        return Some(Rhythm { boundary: *boundary, period: None });
    }
    let least =
        |boundary: &Boundary| if matches!(boundary, Boundary::Region(_)) { LEAST_PASSES } else { LEAST_REPEATS };
    let tokens: Vec<_> = window.iter().filter(|mark| mark.kind.is_work()).map(|mark| mark.token).collect();
    let repeating = all.iter().filter(|(at, it)| matches!(at, Boundary::Region(_)) || it.repeats(&tokens));
    let regular: Vec<_> = repeating.filter_map(|(at, it)| Some((*at, it.period(least(at), calls)?, it))).collect();
    let rank = |(boundary, period, _): &(Boundary, u32, &Occurrences)| {
        let alike = || regular.iter().filter(|(_, other, _)| is_about(*other, *period)).take(LEAST_PAIRS).count();
        if matches!(boundary, Boundary::Region(_)) { (LEAST_PAIRS + 1, *period) } else { (alike(), *period) }
    };
    let (strength, period) = regular.iter().map(rank).max()?;
    // A step begins where the host takes longest, as it does to fetch a batch.
    let chosen = regular.iter().filter(|it| rank(it).0 == strength && is_about(it.1, period));
    let (boundary, period, _) = chosen.max_by_key(|(boundary, _, it)| (it.pause_ns, *boundary))?;
    Some(Rhythm { boundary: *boundary, period: Some(*period) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Tokens from 1000 on are regions, and from 2000 on named as steps.
    fn rhythm(tokens: impl IntoIterator<Item = u32>) -> Option<Rhythm> {
        let kind = |token| [Kind::Launch, Kind::Region, Kind::Step][token as usize / 1000];
        find(&Vec::from_iter(tokens.into_iter().map(|token| Mark { start_ns: 0, end_ns: 0, token, kind: kind(token) })))
    }

    /// An embedding, the layers, and a head.
    fn model(layers: usize) -> Vec<u32> {
        [vec![1, 2, 3], [10, 11, 12, 13, 14, 15].repeat(layers), vec![4, 5]].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn a_step_is_neither_a_layer_nor_the_time_between_two_log_lines(
            layers in 2..40usize, steps in 30..90usize, start_up in prop::collection::vec(100..200u32, 0..100), logs in 5..12usize,
        ) {
            let step = |number: usize| [model(layers), if number.is_multiple_of(logs) { vec![20, 21] } else { vec![] }].concat();
            let found = rhythm(start_up.into_iter().chain((0..steps).flat_map(step))).and_then(|it| it.period);
            prop_assert_eq!(found, Some(model(layers).len() as u32));
        }

        #[test]
        fn calls_at_random_have_no_rhythm(tokens in prop::collection::vec(0..30u32, 2000..3000)) {
            prop_assert_eq!(rhythm(tokens), None);
        }
    }

    #[test]
    fn a_range_around_the_step_wins_and_one_around_a_layer_does_not() {
        let with = |region: u32| rhythm([vec![region], model(3)].concat().repeat(9)).map(|it| it.boundary);
        assert_eq!([with(1000), with(2000)], [1000, 2000].map(|token| Some(Boundary::Region(token))));
        let per_layer = [vec![1, 2, 3, 4, 5, 6], [1000, 10, 11].repeat(3), vec![7, 8, 9]].concat();
        assert_eq!(rhythm(per_layer.repeat(9)).and_then(|it| it.period), Some(15));
        assert_eq!(rhythm([7; 50]), Some(Rhythm { boundary: Boundary::Pair(7, 7), period: Some(1) }));
    }
}
