//! Decides whether a site's live bytes are growing.
//!
//! It looks at the *floor*: the least that was held in each part of a window. Blocks that come and go do not move the
//! floor, so a leak shows even if the same stack allocates a much larger scratch block.

#[cfg(test)]
mod tests;

use serde::Serialize;

use super::history::{Part, Past};
use crate::model::History;

/// A site younger than this has no trend.
pub const MIN_AGE_NS: u64 = 2_000_000_000;
/// With fewer stretches than this in a window, the floors of random sizes could rise by chance.
const FEW_STRETCHES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    Growing,
    Steady,
    Shrinking,
}

impl History {
    /// Returns the trend at `now_ns`, with the change in bytes per second.
    pub fn trend(&self, now_ns: u64) -> Option<(Trend, f64)> {
        Self::joint_trend([self], now_ns)
    }

    /// Returns the trend of several sites together.
    ///
    /// The window is their whole life, then its later half, and so on, so that a leak that starts late is seen too.
    pub(crate) fn joint_trend<'a>(all: impl IntoIterator<Item = &'a Self>, now_ns: u64) -> Option<(Trend, f64)> {
        let pasts: Vec<_> = all.into_iter().filter_map(|history| history.until(now_ns)).collect();
        let end_ns = pasts.iter().map(|past| past.end_ns).min()?;
        let (born_ns, start_ns) = pasts.iter().map(|past| past.birth()).min()?;
        now_ns.checked_sub(born_ns).filter(|age| *age >= MIN_AGE_NS)?;
        // The floor of the first stretch is 0 whatever follows, so that stretch is left out.
        let life = end_ns.saturating_sub(start_ns);
        let halves = std::iter::successors(Some(life / 2), |length| Some(length / 2));
        let lengths = [life].into_iter().chain(halves.take_while(|length| *length >= MIN_AGE_NS.max(life / 16)));
        let verdict = lengths.map(|length| Window::<3>::new(&pasts, end_ns, length)).find_map(|window| {
            let growing = window.rises_clearly().then(|| (Trend::Growing, window.rate()));
            growing.or_else(|| window.drain_rate().map(|rate| (Trend::Shrinking, rate)))
        });
        let persistent = || {
            let window = Window::<6>::new(&pasts, end_ns, life - life / 7);
            window.rises_evenly().then(|| (Trend::Growing, window.rate()))
        };
        Some(
            verdict.filter(|it| it.0 == Trend::Growing).or_else(persistent).or(verdict).unwrap_or((Trend::Steady, 0.0)),
        )
    }
}

/// A stretch of time that ends now, cut into `N` equal parts.
struct Window<'a, const N: usize> {
    part_ns: u64,
    /// The sites whose floor is not the same in the first part and the last, or that are new in the last. The others
    /// only add a constant.
    moving: Vec<(Past<'a>, [Part; N])>,
}

impl<'a, const N: usize> Window<'a, N> {
    fn new(pasts: &[Past<'a>], end_ns: u64, length_ns: u64) -> Self {
        let part_ns = length_ns / N as u64;
        let start = |at: usize| end_ns - (N - at) as u64 * part_ns;
        let parts = pasts.iter().map(|past| (*past, std::array::from_fn(|at| past.part(start(at), start(at + 1)))));
        let has_moved = |(past, parts): &(Past, [Part; N])| {
            part_ns != 0 && (parts[0].level.low != parts[N - 1].level.low || past.birth().0 >= start(N - 1))
        };
        Self { part_ns, moving: parts.filter(has_moved).collect() }
    }

    fn sum(&self, figure: impl Fn(Past, &[Part; N]) -> u64) -> i128 {
        self.moving.iter().map(|(past, parts)| i128::from(figure(*past, parts))).sum()
    }

    fn floor(&self, at: usize) -> i128 {
        self.sum(|_, parts| parts[at].level.low)
    }

    fn high(&self, at: usize) -> i128 {
        self.sum(|_, parts| parts[at].level.high)
    }

    /// Returns the least by which the floor rose from one part to the next.
    fn least_step(&self) -> i128 {
        (1..N).map(|at| self.floor(at) - self.floor(at - 1)).min().unwrap_or(0)
    }

    fn is_well_sampled(&self) -> bool {
        self.moving.iter().any(|(_, parts)| parts.iter().map(|part| part.stretches).sum::<usize>() >= FEW_STRETCHES)
    }

    /// Returns whether each step of the floor is larger than any fall in the whole history. That rules out noise, and
    /// the latest filling of something that has been emptied before.
    fn rises_clearly(&self) -> bool {
        let goes_on =
            self.sum(|past, _| past.latest_floor()) > self.floor(N - 1) || self.high(N - 1) > self.high(N - 2);
        self.least_step() > self.sum(|past, _| past.drawdown())
            && goes_on
            && (self.is_well_sampled() || self.high(0) <= self.floor(N - 1))
    }

    /// Returns whether the floor rises by much the same in every part, however far it swings within each.
    fn rises_evenly(&self) -> bool {
        let mean_step = (self.floor(N - 1) - self.floor(0)) / (N as i128 - 1);
        self.is_well_sampled() && self.least_step() > 0 && 2 * self.least_step() >= mean_step
    }

    /// Returns the floor's rise in bytes per second. The first part may hold a warm-up or a late start, so it is left
    /// out where the rest is enough.
    fn rate(&self) -> f64 {
        let first = usize::from(self.is_well_sampled());
        let nominal_ns = (N - 1 - first) as u64 * self.part_ns;
        let rates = self.moving.iter().map(|(_, parts)| {
            let (from, to) = (parts[first], parts[N - 1]);
            let measured = to.lowest_ns.zip(from.lowest_ns).map(|(to, from)| to.saturating_sub(from));
            let ns = measured.filter(|ns| *ns > nominal_ns / 2).unwrap_or(nominal_ns);
            (to.level.low as f64 - from.level.low as f64) / ns as f64 * 1e9
        });
        rates.sum()
    }

    /// Returns the rate, if each part sets a new low and the last stays below where the first ended.
    fn drain_rate(&self) -> Option<f64> {
        let [first, last] = [0, N - 1].map(|at| self.sum(|_, parts| parts[at].level.last));
        let drains = first > self.floor(1) && self.floor(1) > self.floor(N - 1) && first >= self.high(N - 1);
        drains.then(|| (last - first) as f64 / ((N - 1) as u64 * self.part_ns) as f64 * 1e9)
    }
}
