//! Splits a gap among the causes and lines that the looks at its thread have found, and finds who held the thread up.

use std::{cmp::Reverse, collections::VecDeque, ops::Range, sync::Arc};

use gputrace_ebpf::pace::{Gap, LEAST_GAP_NS, Wake};
use rustc_hash::FxHashMap;

use super::activity::{Activity, Look};
use crate::{
    model::collections::{grow_to, push_bounded},
    topics::gaps::saved::Cause,
};

/// The most spans that are kept of one thread. Past that, the older ones are thinned out.
const MAX_SPANS: usize = 256;
const MAX_WAKES: usize = 64;
/// A look says nothing of a time that is later by more than this.
const REACH_NS: u64 = 300_000_000;
const LOOK_NS: u64 = 2_000_000;
/// How long a thread may take to start another, and that one to make its first call.
const HANDOVER_NS: u64 = 50_000_000;
/// How long looks and wake-ups are kept that no gap has used.
const KEPT_NS: u64 = 3_000_000_000;
/// The most threads that one wait is followed through. A data loader with pinned memory takes three.
const MAX_HOPS: usize = 4;
/// A thread that hands work over is to blame only if it was at one line for this part of the wait.
const BLAMED_PART: u64 = 4;

/// The time of one gap that went to one cause at one line.
pub struct Part {
    pub cause: Cause,
    /// The longest of its samples. It is `None` if the thread was not looked at.
    pub activity: Option<Arc<Activity>>,
    /// When the thread was first there.
    pub start_ns: u64,
    pub ns: u64,
    /// The part of `ns` in which no thread of the process fed the GPU. Of threads that wait together, only one has it.
    pub silent_ns: u64,
    /// The thread that it waited for, with the cause of that one's own time.
    pub blocker: Option<(Cause, Arc<Activity>)>,
}

/// Looks in a row that found the same. It lasts from the first one's `from_ns` until the next span.
struct Span {
    look: Look,
    last_ns: u64,
}

/// The spans of one cause and line, in order, each cut to a time.
#[derive(Default)]
struct Share<'a>(Vec<(&'a Look, Range<u64>)>);

impl<'a> Share<'a> {
    fn ns(&self) -> u64 {
        self.0.iter().map(|(_, time)| time.end - time.start).sum()
    }

    /// Returns the longest look, of those with native frames if there are any.
    fn look(&self) -> &'a Look {
        let weight = |(look, time): &&(&Look, Range<u64>)| (look.activity.stack.end.is_some(), time.end - time.start);
        self.0.iter().max_by_key(weight).unwrap_or(&self.0[0]).0
    }
}

#[derive(Default)]
pub struct Explainer {
    timelines: FxHashMap<u32, VecDeque<Span>>,
    /// The latest wake-ups of each thread from each futex, oldest first.
    wakes: FxHashMap<(u32, u64), VecDeque<Wake>>,
    /// Up to when the silence of a process has been charged to a cause and line.
    charged_ns: FxHashMap<(u16, Cause, u64), u64>,
}

impl Explainer {
    pub fn look(&mut self, look: Look) {
        let spans = self.timelines.entry(look.activity.thread).or_default();
        let holder = |it: &Look| it.holder.as_ref().map(|holder| holder.line);
        let facts = |it: &Look| (Arc::as_ptr(&it.activity), it.cause, it.is_silent, holder(it));
        match spans.back_mut() {
            Some(last) if facts(&last.look) == facts(&look) => last.last_ns = look.at_ns,
            last => {
                let from_ns = last.map_or(0, |last| last.last_ns).max(look.from_ns);
                spans.push_back(Span { last_ns: look.at_ns, look: Look { from_ns, ..look } });
            }
        }
        if spans.len() > MAX_SPANS {
            let length = |at: &usize| spans[at + 1].look.from_ns - spans[*at].look.from_ns;
            let at = (1..MAX_SPANS).min_by_key(length).unwrap_or(1);
            // The shortest span goes to the one before it, unless that would give a later gap an earlier one's cause.
            let is_alike = |one: &Look, other: &Look| one.fed_ns == other.fed_ns || one.cause == other.cause;
            let gone = spans.remove(at).filter(|gone| is_alike(&gone.look, &spans[at - 1].look));
            gone.into_iter().for_each(|gone| spans[at - 1].last_ns = gone.last_ns);
        }
    }

    pub fn wake(&mut self, wake: Wake) {
        push_bounded(self.wakes.entry((wake.woken, wake.futex)).or_default(), MAX_WAKES, wake);
    }

    /// Forgets what is too old to explain a gap that ends after `now_ns`.
    pub fn tidy(&mut self, now_ns: u64) {
        let is_fresh = |ns: u64| ns + KEPT_NS > now_ns;
        self.timelines.retain(|_, spans| spans.back().is_some_and(|span| is_fresh(span.last_ns)));
        self.wakes.retain(|_, wakes| wakes.back().is_some_and(|wake| is_fresh(wake.time_ns)));
        self.charged_ns.retain(|_, ns| is_fresh(*ns));
    }

    /// Returns the parts of a gap. The time in which its thread only left the work to another is in none.
    pub fn explain(&mut self, gap: &Gap) -> Vec<Part> {
        let mut parts = self.parts(gap);
        if gap.header.flags & Gap::FIRST_CALL == 0 {
            return parts;
        }
        let own_ns = parts.iter().filter(|it| it.cause != Cause::Preempted).map(|it| it.start_ns).min();
        let key = (gap.header.process, Cause::Unknown, 0);
        let start_ns = gap.start_ns.max(self.charged_ns.get(&key).copied().unwrap_or(0));
        let before = Gap { start_ns, end_ns: own_ns.unwrap_or(gap.end_ns), ..*gap };
        if let Some((thread, cause)) = self.forerunner(&before) {
            parts.extend(self.parts(&Gap { visible_id: thread, ..before }).into_iter().filter(|it| it.cause == cause));
            // Neither another new thread nor a gap of the forerunner's own may count this time again.
            self.charged_ns.insert(key, before.end_ns);
            if cause != Cause::Io {
                self.timelines.entry(thread).or_default().retain(|span| span.look.at_ns > before.end_ns);
            }
        }
        parts
    }

    /// A server may start a thread for each request. Returns the thread that most likely started a new one, and what it
    /// was waiting for: the GIL or a collection until just before, or else input that has woken it often.
    fn forerunner(&self, gap: &Gap) -> Option<(u32, Cause)> {
        let is_sibling = |span: &Span| span.look.activity.row.is_some_and(|row| row.0 == gap.header.process);
        let siblings =
            self.timelines.iter().filter(|(id, it)| **id != gap.visible_id && it.back().is_some_and(is_sibling));
        let shares = siblings.flat_map(|(id, _)| self.shares(*id, gap.start_ns..gap.end_ns));
        let lately =
            shares.filter(|share| share.0.last().is_some_and(|(_, time)| time.end + HANDOVER_NS >= gap.end_ns));
        let weighed = lately.filter_map(|share| {
            let Look { cause, activity, holder, fed_ns, .. } = share.look();
            let wakings = self.timelines[&activity.thread].len() as u64 - 1;
            let weight = match cause {
                // A thread that waits for a collection says more than the one that runs it, since it names that one too.
                Cause::Gil | Cause::Gc => (true, share.ns() * if holder.is_some() { 2 } else { 1 }),
                Cause::Io if activity.wait.is_passive && *fed_ns == 0 && wakings > 0 => (false, wakings),
                _ => return None,
            };
            Some((weight, (activity.thread, *cause)))
        });
        weighed.max().map(|(_, found)| found)
    }

    fn parts(&mut self, gap: &Gap) -> Vec<Part> {
        let is_first_call = gap.header.flags & Gap::FIRST_CALL != 0;
        let counts = |look: &Look| {
            let wait = look.activity.wait;
            !wait.is_pooled && (look.is_silent || !(wait.is_passive || is_first_call))
        };
        let (mut parts, mut charges) = (Vec::new(), Vec::new());
        let shares = self.shares(gap.visible_id, gap.start_ns..gap.end_ns);
        let seen_ns: u64 = shares.iter().map(Share::ns).sum();
        let idle_ns = idle_until(&shares);
        for mut share in shares {
            share.0.retain(|(look, _)| counts(look));
            let Some((_, first)) = share.0.first() else { continue };
            let (look, ns) = (share.look(), share.ns());
            let blocker = self.blocker(&share, first.start..gap.end_ns);
            // A feeder that prepares the work has a gap of its own for that time.
            let is_feeder =
                |it: &Look| it.fed_ns + KEPT_NS / 3 > gap.start_ns && it.fed_ns != 0 && !it.activity.wait.is_passive;
            if look.activity.wait.is_passive && blocker.is_some_and(is_feeder) {
                continue;
            }
            let holders =
                share.0.iter().filter_map(|(look, time)| Some((look.holder.as_ref()?, time.end - time.start)));
            let holder =
                commonest(holders).map(|it| (if look.cause == Cause::Gc { Cause::Gc } else { it.wait.cause }, it));
            let key = (gap.header.process, look.cause, look.activity.line);
            let charged_ns = self.charged_ns.get(&key).copied().unwrap_or(0);
            // A thread that needed the GIL only to go back to waiting has lost nothing.
            let is_moot =
                |look: &Look, time: &Range<u64>| look.activity.wait.cause == Cause::Gil && time.end <= idle_ns;
            let silent = share.0.iter().filter(|(look, time)| look.is_silent && !is_moot(look, time));
            charges.extend(silent.clone().next_back().map(|(_, time)| (key, time.end.max(charged_ns))));
            parts.push(Part {
                cause: look.cause,
                activity: Some(look.activity.clone()),
                start_ns: first.start,
                ns,
                silent_ns: silent.map(|(_, time)| time.end.saturating_sub(time.start.max(charged_ns))).sum(),
                blocker: holder.or_else(|| blocker.map(|it| (it.cause, it.activity.clone()))),
            });
        }
        self.charged_ns.extend(charges);
        // A thread that was not seen may have been waiting for another that fed the GPU meanwhile.
        let silence_ns = gap.end_ns.saturating_sub(gap.fed_ns.max(gap.start_ns));
        let ns = (gap.end_ns.saturating_sub(gap.start_ns + seen_ns)).min(silence_ns);
        if ns >= LEAST_GAP_NS && !is_first_call {
            let start_ns = gap.start_ns.max(gap.fed_ns);
            parts.push(Part { cause: Cause::Unknown, activity: None, start_ns, ns, silent_ns: ns, blocker: None });
        }
        parts
    }

    /// Splits a time among what a thread was seen to do in it. The longest share comes first.
    fn shares(&self, thread: u32, time: Range<u64>) -> Vec<Share<'_>> {
        let Some(spans) = self.timelines.get(&thread) else { return Vec::new() };
        let first = spans.partition_point(|span| span.last_ns < time.start);
        let mut within = spans.range(first..).take_while(|span| span.look.at_ns <= time.end).peekable();
        let (mut shares, mut places) = (Vec::<Share>::new(), FxHashMap::default());
        while let Some(Span { look, last_ns }) = within.next() {
            let until_ns = within.peek().map_or(u64::MAX, |next| next.look.from_ns).min(last_ns + REACH_NS);
            let own = look.from_ns.max(time.start)..until_ns.min(time.end);
            // Where a thread is preempted, or pays for a collection, is chance.
            let line = if matches!(look.cause, Cause::Preempted | Cause::Gc) { 0 } else { look.activity.line };
            if !own.is_empty() {
                let at = *places.entry((look.cause, look.activity.wait.is_passive, line)).or_insert(shares.len());
                grow_to(&mut shares, at).0.push((look, own));
            }
        }
        shares.sort_by_cached_key(|share| Reverse(share.ns()));
        shares
    }

    /// Follows a wait to the thread that ended it, and on through threads that only passed something along.
    fn blocker<'a>(&'a self, wait: &Share<'a>, time: Range<u64>) -> Option<&'a Look> {
        let origin = &wait.look().activity;
        let (mut found, mut wake) = (None, self.wake_of(wait, &time)?);
        for _ in 0..MAX_HOPS {
            let (share, ns) = main_share(self.shares(wake.waker, time.start..wake.time_ns))?;
            let (look, is_passive) = (share.look(), origin.wait.is_passive);
            let Activity { pid, parent, thread, wait: own, .. } = *look.activity;
            let is_related = pid == origin.pid || parent == Some(origin.pid);
            if !is_related || thread == origin.thread || (is_passive && ns < wait.ns() / BLAMED_PART) {
                return found.filter(|_| !is_passive);
            }
            found = Some(look);
            // A lock's holder is to blame whatever it waits for, unless it was only the next in line.
            let passes_on =
                if is_passive { own.is_passive || look.cause == Cause::Lock } else { own.futex == wake.futex };
            match self.wake_of(&share, &(time.start..wake.time_ns)).filter(|_| passes_on) {
                Some(earlier) => wake = earlier,
                None => break,
            }
        }
        found
    }

    /// Returns the wake-up that has ended the longest stretch of a wait. Brief exchanges may follow at the same line, as
    /// when a data loader fetches a batch's descriptor from another thread of the worker.
    fn wake_of(&self, wait: &Share, time: &Range<u64>) -> Option<Wake> {
        let waits = wait.0.iter().filter(|(look, _)| matches!(look.cause, Cause::Lock | Cause::Io));
        let (look, _) = waits.max_by_key(|(_, span)| span.end - span.start)?;
        let wakes = self.wakes.get(&(look.activity.thread, look.activity.wait.futex))?;
        // A thread is found asleep a moment before the time of its look.
        let since_ns = look.at_ns.saturating_sub(LOOK_NS);
        let ended = |after_ns: u64| wakes.iter().find(|wake| wake.time_ns >= after_ns && time.contains(&wake.time_ns));
        ended(look.at_ns).or_else(|| ended(since_ns)).copied()
    }
}

/// Returns what a blocker mostly did, and for how long. Work that was often preempted has that time too, since it has a line.
fn main_share(shares: Vec<Share>) -> Option<(Share, u64)> {
    let mut shares = shares.into_iter();
    let (first, second) = (shares.next()?, shares.next());
    let ns = first.ns();
    Some(match second.filter(|second| first.look().cause == Cause::Preempted && second.look().cause == Cause::Cpu) {
        Some(work) => (work, ns),
        None => (first, ns),
    })
}

/// Returns the latest time after which a thread still waited for work for far longer than a handover takes, or else 0.
fn idle_until(shares: &[Share]) -> u64 {
    let mut waits: Vec<_> =
        shares.iter().flat_map(|it| &it.0).filter(|(look, _)| look.activity.wait.is_passive).collect();
    waits.sort_by_key(|(_, time)| Reverse(time.start));
    let mut waited_ns = 0;
    let found = waits.into_iter().find(|(_, time)| {
        waited_ns += time.end - time.start;
        waited_ns > 2 * HANDOVER_NS
    });
    found.map_or(0, |(_, time)| time.start)
}

/// Returns an activity of the thread and line that have the most time.
fn commonest<'a>(timed: impl Iterator<Item = (&'a Arc<Activity>, u64)>) -> Option<Arc<Activity>> {
    let mut sums = FxHashMap::default();
    for (activity, ns) in timed {
        let (sum, best) = sums.entry((activity.thread, activity.line)).or_insert((0, activity));
        (*sum, *best) = (*sum + ns, if activity.stack.end.is_some() { activity } else { *best });
    }
    sums.into_values().max_by_key(|(ns, _)| *ns).map(|(_, activity)| activity.clone())
}

#[cfg(test)]
mod tests;
