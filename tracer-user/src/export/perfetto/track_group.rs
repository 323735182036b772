//! Spreads spans that may overlap over several tracks, since the slices of one track must nest.

use super::trace::{Trace, Track};

/// Tracks of one name, which Perfetto shows as one.
pub struct TrackGroup {
    name: String,
    parent: Track,
    /// The tracks, each with the ends of its open spans, outermost first.
    tracks: Vec<(Track, Vec<u64>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Overlap {
    /// A span within another is a part of it.
    Nests,
    /// A span within another only runs at the same time.
    Concurrent,
}

impl TrackGroup {
    pub fn new(name: String, parent: Track) -> Self {
        Self { name, parent, tracks: Vec::new() }
    }

    /// Returns the first track that has room for a span. Spans must come in the order of their starts, and the longer
    /// of two first.
    pub fn track(&mut self, trace: &mut Trace<'_>, start_ns: u64, end_ns: u64, overlap: Overlap) -> Track {
        for (track, open) in &mut self.tracks {
            while open.pop_if(|end| *end <= start_ns).is_some() {}
            if open.last().is_none_or(|end| overlap == Overlap::Nests && end_ns <= *end) {
                open.push(end_ns);
                return *track;
            }
        }
        let track = trace.named_track(&self.name, Some(self.parent));
        self.tracks.push((track, vec![end_ns]));
        track
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_spans_of_a_track_nest_or_lie_apart(lengths in prop::collection::vec((0..30u64, 0..15u64), 0..20), nests: bool) {
            let mut spans: Vec<_> = lengths.iter().map(|(start, length)| (*start, start + length)).collect();
            spans.sort_by_key(|(start, end)| (*start, Reverse(*end)));
            let (mut sink, mut group) = (std::io::sink(), TrackGroup::new("track".into(), Track(0)));
            let (mut trace, overlap) = (Trace::new(&mut sink), if nests { Overlap::Nests } else { Overlap::Concurrent });
            let mut placed = Vec::new();
            for (start, end) in spans {
                let Track(track) = group.track(&mut trace, start, end, overlap);
                let fits = |(other, until): &(u64, u64)| *other != track || *until <= start || (nests && end <= *until);
                prop_assert!(placed.iter().all(fits));
                prop_assert!(track == 1 || placed.iter().any(|(_, until)| *until > start));
                placed.push((track, end));
            }
        }
    }
}
