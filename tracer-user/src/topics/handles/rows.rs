//! The streams, events, modules, graphs and the like that were never destroyed, and which of them are a leak.
//!
//! Healthy programs keep handles: pools of streams and events, and a module for each kernel that they compile. So a
//! site leaks only if its handles keep growing, or are more than a pool would hold.

#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{
    model::{HandleSite, HandleStats, History, Interval, MIN_AGE_NS, Merge, Recording, Trend},
    probes::api::{HandleKind, Layer, pytorch},
    report::{Class, Place, Stack, StackCache, number_text, place_text},
    symbols::Cut,
    target::Pid,
    text::{self, count},
};

/// A site that keeps growing leaks once it has more handles than this.
const FEW: u64 = 32;
/// A site that does not grow leaks once it has more than this, which is twice PyTorch's pool of streams.
const MANY: u64 = 256;
/// The limit in place of [`MANY`] for the kinds of which programs make large pools.
const MANY_POOLED: u64 = 4096;
/// Modules of distinct images are a cache of compiled code, until they keep growing past this.
const MANY_IMAGES: u64 = 4096;
/// A process that exits later than this after it last created a handle was doing something else meanwhile.
const MAX_SHUTDOWN_NS: u64 = 10_000_000_000;

/// The handles of one site that the program never destroyed, and that share a fate.
#[derive(Clone, Debug, Serialize)]
pub struct Handles {
    pub kind: HandleKind,
    pub count: u64,
    pub trend: Option<Trend>,
    pub per_second: Option<f64>,
    /// Whether it fails `--fail-on-leak`.
    pub leaking: bool,
    /// How many distinct images these modules or libraries were loaded from.
    pub images: Option<u64>,
    /// The part of `count` whose destruction may have been missed.
    pub uncertain: u64,
    pub released_by: Option<Arc<str>>,
    /// The part of `count` that Python's shutdown went on to destroy.
    pub destroyed_in_shutdown: u64,
    /// How many older handles of its kind the process destroyed meanwhile. As many of `count` may only replace those.
    pub earlier_destroyed: u64,
    /// This and the next two count the whole site, and not only this row.
    pub created: u64,
    pub destroyed: u64,
    pub peak: u64,
    pub function: Arc<str>,
    pub layer: Layer,
    pub pid: Option<Pid>,
    pub rank: Option<u32>,
    pub device: Option<u32>,
    pub owner: Option<Arc<str>>,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
    /// By how much the floor of `count` rose in the time that the report covers, not counting a pool's set-up.
    #[serde(skip)]
    pub(crate) rise: u64,
    #[serde(skip)]
    pub(crate) has_exited: bool,
}

/// What one rule took out of `handles`, of one kind.
#[derive(Clone, Debug, Serialize)]
pub struct SuppressedHandles {
    pub rule: String,
    /// Where the rule is, as `file:line`.
    pub source: String,
    pub kind: HandleKind,
    pub count: u64,
}

impl Handles {
    pub(crate) fn grows(&self) -> bool {
        self.trend == Some(Trend::Growing)
    }

    /// Says whether healthy programs make many of its kind at once, and keep them for reuse.
    fn is_often_pooled(&self) -> bool {
        !matches!(self.kind, HandleKind::Stream | HandleKind::Queue | HandleKind::Module | HandleKind::Library)
    }

    /// Many events or graphs that came at once may be a pool, unless the process ended before it could use one.
    pub(crate) fn may_be_a_pool(&self) -> bool {
        self.is_often_pooled() && !self.grows() && !(self.has_exited && self.trend.is_none())
    }

    /// Says whether it would be a leak to keep so many of its handles.
    fn are_too_many(&self, count: u64) -> bool {
        // PyTorch creates a fixed number of streams for each device, and hands them out in turn.
        let maker = self.stack.as_ref().and_then(|stack| stack.frames.first()?.module.as_deref());
        if self.kind == HandleKind::Stream && maker.is_some_and(|file| file.starts_with(pytorch::ALLOCATOR_FILE)) {
            return false;
        }
        let count = count.saturating_sub(self.earlier_destroyed);
        let repeats = count.min(self.count.saturating_sub(self.images.unwrap_or(0)));
        let most = if self.may_be_a_pool() { MANY_POOLED } else { MANY };
        repeats > most || (self.grows() && (repeats > FEW || count > MANY_IMAGES))
    }

    /// Says whether it fails `--fail-on-growth`.
    pub(crate) fn has_risen(&self) -> bool {
        self.leaking && self.are_too_many(self.rise)
    }

    /// Says whether it would be leaking if none of its uncertain handles had been destroyed.
    pub(crate) fn may_be_leaking(&self) -> bool {
        self.are_too_many(self.count)
    }

    /// Says where they were created, in one line.
    pub(crate) fn place_text(&self) -> String {
        place_text(&self.function, self.stack.as_deref())
    }

    /// Returns text such as `300 streams`.
    pub(crate) fn count_text(&self) -> String {
        self.kind.counted(self.count)
    }

    /// Returns text such as `growing +20.0/s`.
    pub(crate) fn status_text(&self) -> String {
        let trend = match (self.trend, self.per_second) {
            (Some(Trend::Growing), Some(rate)) => format!("growing {rate:+.1}/s"),
            (Some(Trend::Shrinking), Some(rate)) => format!("shrinking {rate:+.1}/s"),
            (Some(_), _) => "steady".into(),
            (None, _) => "too new for a trend".into(),
        };
        let parts = [
            self.leaking.then(|| "leaking".into()),
            Some(trend),
            self.released_by.as_ref().map(|cause| format!("released by {cause}")),
            (self.uncertain != 0).then(|| format!("{} uncertain", count(self.uncertain))),
            (self.earlier_destroyed != 0)
                .then(|| format!("may replace {} older ones", count(self.earlier_destroyed.min(self.count)))),
            (self.destroyed_in_shutdown != 0).then(|| "as it was before the shutdown".into()),
        ];
        parts.into_iter().flatten().collect::<Vec<String>>().join(", ")
    }

    /// Returns what the whole site has done.
    pub(crate) fn site_text(&self) -> String {
        let [created, destroyed, peak] = [self.created, self.destroyed, self.peak].map(count);
        let images = self.images.map(|images| format!(", from {}", text::counted(images, "image"))).unwrap_or_default();
        format!("{created} created by {}{images}, {destroyed} destroyed, peak {peak}", self.function)
    }

    /// Returns text such as `pid 4242, device 0`.
    pub(crate) fn origin_text(&self) -> String {
        let device = self.device.map(|device| format!(", device {device}")).unwrap_or_default();
        format!("pid {}{device}", number_text(self.pid))
    }
}

/// The intervals in which a site changed, in order.
struct Timeline<'a>(Vec<(&'a Interval, &'a HandleStats)>);

impl<'a> Timeline<'a> {
    fn history(&self) -> History {
        let mut history = History::default();
        self.0.iter().for_each(|(interval, stats)| history.push(interval.start_ns, interval.end_ns, stats.live));
        history
    }

    fn last(&self, is_it: impl Fn(&HandleStats) -> bool) -> Option<(&'a Interval, &'a HandleStats)> {
        self.0.iter().rev().find(|(_, stats)| is_it(stats)).copied()
    }

    /// Returns the fewest that were live in the interval that has this time.
    fn floor_at(&self, at_ns: u64) -> u64 {
        match self.0.iter().rev().find(|(interval, _)| interval.start_ns <= at_ns) {
            Some((interval, stats)) if at_ns < interval.end_ns => stats.live.low,
            Some((_, stats)) => stats.live.last,
            None => 0,
        }
    }
}

/// Lists the handles that were never destroyed, leaking rows first, and the totals of those that are suppressed.
pub(crate) fn handles(recording: &Recording, stacks: &mut StackCache) -> (Vec<Handles>, Vec<SuppressedHandles>) {
    let sites = recording.total.handles.iter();
    let sites = sites.filter(|(_, all)| all.live.last != 0 || all.released.is_some() || all.has_exited);
    let mut timelines: BTreeMap<_, _> = sites.map(|(site, all)| (site, (all, Timeline(Vec::new())))).collect();
    for interval in &recording.intervals {
        for (site, stats) in &interval.handles {
            timelines.get_mut(site).into_iter().for_each(|(_, timeline)| timeline.0.push((interval, stats)));
        }
    }
    let (mut shown, mut hidden) = (Vec::new(), BTreeMap::<_, u64>::new());
    for (site, (all, timeline)) in timelines {
        let stack = stacks.of(recording, site.caller.stack);
        for row in rows(recording, site, all, &timeline, stack) {
            match stacks.suppression(site.caller.stack, &row.function, Class::Unscanned) {
                Some(rule) => hidden.entry((rule, row.kind)).or_default().absorb(&row.count),
                None => shown.push(row),
            }
        }
    }
    shown.sort_by_key(|row| Reverse((row.leaking, row.count)));
    let hidden = hidden.into_iter().map(|((rule, kind), count)| {
        let (rule, source) = stacks.suppressions.name_and_source(rule);
        SuppressedHandles { rule, source, kind, count }
    });
    (shown, hidden.collect())
}

/// Returns the row of a site's live handles, and that of the most that were released at once.
fn rows(
    recording: &Recording,
    site: &HandleSite,
    all: &HandleStats,
    timeline: &Timeline,
    stack: Option<Arc<Stack>>,
) -> impl Iterator<Item = Handles> + use<> {
    let (process, history) = (recording.meta.processes.get(&site.caller.process), timeline.history());
    let as_of = |at_ns: u64, count: u64, images: u64, uncertain: u64| {
        let trend = history.trend(at_ns);
        let mut row = Handles {
            kind: site.kind,
            count,
            trend: trend.map(|(trend, _)| trend),
            per_second: trend.map(|(_, rate)| rate),
            leaking: false,
            images: matches!(site.kind, HandleKind::Module | HandleKind::Library).then_some(images),
            uncertain,
            released_by: None,
            destroyed_in_shutdown: 0,
            earlier_destroyed: all.earlier_destroyed,
            created: all.created,
            destroyed: all.destroyed,
            peak: all.live.high,
            function: site.caller.function.name.clone(),
            layer: site.caller.function.layer,
            pid: process.map(|process| process.pid),
            rank: process.and_then(|process| process.rank),
            device: site.device,
            owner: stack.as_ref().and_then(|stack| stack.owner_name()),
            place: stack.as_ref().and_then(|stack| stack.place.clone()),
            stack_end: stack.as_ref().and_then(|stack| stack.cut),
            stack: stack.clone(),
            rise: 0,
            has_exited: all.has_exited,
        };
        row.leaking = row.are_too_many(count.saturating_sub(uncertain));
        // As for memory, the first third of a process that was traced from its start is its set-up.
        let may_be_set_up = row.is_often_pooled() && !row.grows() && process.is_some_and(|it| it.from_start);
        let start_ns = recording.meta.start_ns_of(site.caller.process);
        let own_ns = at_ns.saturating_sub(start_ns);
        let set_up_ns = start_ns + if may_be_set_up && own_ns >= MIN_AGE_NS { own_ns / 3 } else { 0 };
        // Handles that come and go may be caught at their most, so of those only what has lasted counts.
        let lasting = if all.destroyed == 0 || row.grows() { count } else { timeline.floor_at(at_ns - own_ns / 6) };
        row.rise = lasting.min(count).saturating_sub(timeline.floor_at(recording.total.start_ns.max(set_up_ns)));
        row
    };
    let exit_ns = timeline.0.iter().find(|(_, stats)| stats.has_exited).map(|(interval, _)| interval.end_ns);
    let seen_until_ns = process.and_then(|process| process.seen_until_ns).unwrap_or(u64::MAX);
    let end_ns = exit_ns.unwrap_or(recording.elapsed_ns()).min(seen_until_ns);

    // An interpreter destroys what the program kept as it exits, so a site that grew until then is shown as it stood.
    let is_python = stack.as_ref().is_some_and(|stack| stack.frames.iter().any(|frame| frame.is_python()));
    let before_shutdown = timeline.last(|stats| stats.created != 0).filter(|(interval, _)| {
        is_python
            && all.released.is_none()
            && exit_ns.is_some_and(|exit_ns| exit_ns.saturating_sub(interval.end_ns) <= MAX_SHUTDOWN_NS)
    });
    let before_shutdown = before_shutdown.map(|(interval, then)| Handles {
        destroyed_in_shutdown: then.live.high.saturating_sub(all.live.last),
        ..as_of(interval.start_ns, then.live.high, then.images.high, then.uncertain)
    });
    let live = before_shutdown.filter(|row| row.leaking && row.grows());
    let live = live.unwrap_or_else(|| as_of(end_ns, all.live.last, all.images.last, all.uncertain));

    let released = all.released.as_ref().map(|released| {
        let at_ns = timeline.last(|stats| stats.released == all.released).map_or(end_ns, |(it, _)| it.start_ns);
        let row = as_of(at_ns, released.count, released.images, released.uncertain);
        Handles { released_by: Some(released.by.clone()), ..row }
    });
    [Some(live), released].into_iter().flatten().filter(|row| row.count != 0)
}
