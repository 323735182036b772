//! Keeps a site's live bytes over a run, in bounded space.

use serde::{Deserialize, Serialize};

use crate::model::{Edit, Level, Merge, Saved, edit::time};

/// The most stretches that a history keeps.
pub(crate) const MAX_STRETCHES: usize = 48;

/// The stretches of time in which a site's bytes changed. Between them the bytes stayed as they were.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Vec<Stretch>);

/// Start, end, and the lowest, highest and last bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stretch(u64, u64, u64, u64, u64);

impl Stretch {
    fn level(self) -> Level {
        Level { low: self.2, high: self.3, last: self.4 }
    }
}

impl Saved for History {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        self.0.iter_mut().all(|Stretch(start_ns, end_ns, _, _, _)| time(start_ns, edit) && time(end_ns, edit))
    }
}

impl History {
    /// Returns the end of each stretch, and by how much the bytes changed in it.
    pub(crate) fn changes(&self) -> impl Iterator<Item = (u64, i128)> {
        let before = std::iter::once(0).chain(self.0.iter().map(|stretch| stretch.4));
        self.0.iter().zip(before).map(|(stretch, before)| (stretch.1, i128::from(stretch.4) - i128::from(before)))
    }

    pub fn push(&mut self, start_ns: u64, end_ns: u64, level: Level) {
        // Most sites change in one interval only, and there can be hundreds of thousands.
        self.0.reserve_exact(usize::from(self.0.is_empty()));
        self.0.push(Stretch(start_ns, end_ns, level.low, level.high, level.last));
        if self.0.len() <= MAX_STRETCHES {
            return;
        }
        // The two that together are shortest for their age are joined. The oldest end up five times as long as the
        // latest, so both the whole life and its last sixteenth have enough of them to be judged.
        let quarter_life = end_ns.saturating_sub(self.0[0].0) / 4;
        let coarseness = |at: usize| {
            let (start, end) = (self.0[at].0, self.0[at + 1].1);
            end.saturating_sub(start) as f64 / (end_ns.saturating_sub(start) as f64 + quarter_life as f64 + 1.0)
        };
        let pairs = (0..MAX_STRETCHES).map(|at| (at, coarseness(at)));
        let at = pairs.min_by(|one, other| one.1.total_cmp(&other.1)).map_or(0, |(at, _)| at);
        let later = self.0.remove(at + 1);
        let mut level = self.0[at].level();
        level.absorb(&later.level());
        self.0[at] = Stretch(self.0[at].0, later.1, level.low, level.high, level.last);
    }

    /// Returns the time by which the bytes had reached their highest.
    pub fn last_high_ns(&self) -> Option<u64> {
        self.0.iter().rev().max_by_key(|stretch| stretch.3).map(|stretch| stretch.1)
    }

    /// Returns the history as it was known at `now_ns`, or `None` if nothing had happened by then.
    pub(crate) fn until(&self, now_ns: u64) -> Option<Past<'_>> {
        let (known, later) = self.0.split_at(self.0.partition_point(|stretch| stretch.1 <= now_ns));
        let end_ns = later.first().map_or(now_ns, |next| next.0.min(now_ns));
        (!known.is_empty()).then_some(Past { stretches: known, end_ns })
    }
}

/// A history up to some moment. It has at least one stretch.
#[derive(Clone, Copy)]
pub(crate) struct Past<'a> {
    stretches: &'a [Stretch],
    /// That moment, or the start of the stretch that it falls in, since a stretch cannot be divided.
    pub end_ns: u64,
}

/// The level of the bytes in a part of a history.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub level: Level,
    /// When the bytes were at their lowest, to within a stretch. `None` if the part has no stretch.
    pub lowest_ns: Option<u64>,
    pub stretches: usize,
}

impl Past<'_> {
    /// Returns the start and the end of the stretch in which the site first held something.
    pub fn birth(self) -> (u64, u64) {
        (self.stretches[0].0, self.stretches[0].1)
    }

    /// Returns the start of the last stretch in which the bytes changed.
    pub fn last_start_ns(self) -> u64 {
        self.stretches[self.stretches.len() - 1].0
    }

    /// Summarises a period. A stretch counts if the period holds its middle, or if it holds the period's middle.
    pub fn part(self, from_ns: u64, to_ns: u64) -> Part {
        let mut part = Part { level: Level::flat(0), lowest_ns: None, stretches: 0 };
        for stretch in self.stretches {
            let middle = stretch.0.midpoint(stretch.1);
            if (from_ns..to_ns).contains(&middle) || (stretch.0..stretch.1).contains(&from_ns.midpoint(to_ns)) {
                if stretch.2 < part.level.low || part.lowest_ns.is_none() {
                    part.lowest_ns = Some(stretch.0);
                }
                part.level.absorb(&stretch.level());
                part.stretches += 1;
            } else if middle < from_ns {
                part.level = Level::flat(stretch.4);
            }
        }
        part
    }

    /// Returns the most by which the floor has ever fallen, from one stretch to any later one.
    pub fn drawdown(self) -> u64 {
        largest_fall(self.stretches.iter().map(|stretch| stretch.2))
    }

    /// Works like [`Self::drawdown`], but what was held between stretches counts as a floor too.
    pub fn swing(self) -> u64 {
        let pairs = self.stretches.iter().zip(&self.stretches[1..]);
        let floors = pairs.flat_map(|(one, next)| [(one.1 < next.0).then_some(one.4), Some(next.2)]);
        largest_fall(floors.flatten())
    }

    /// Returns the floor of the last stretch, or what that stretch left if the bytes have not changed since.
    pub fn latest_floor(self) -> u64 {
        let last = self.stretches[self.stretches.len() - 1];
        if last.1 < self.end_ns { last.4 } else { last.2 }
    }
}

fn largest_fall(values: impl Iterator<Item = u64>) -> u64 {
    let falls = values.scan(0, |highest, value| {
        *highest = value.max(*highest);
        Some(*highest - value)
    });
    falls.max().unwrap_or(0)
}
