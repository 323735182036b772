//! Draws the longest gaps, and the samples of `--profile` as a flame chart for each thread.

use std::{io, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    threads::Threads,
    trace::{Table, Trace, Track, Value},
};
use crate::{
    model::Recording,
    report::{StackCache, groups},
    topics::{gaps::rows::single_gaps, profile::saved::Stretch},
};

/// A stretch of samples with its labels, outermost first.
type Labelled<'a> = (&'a Stretch, Arc<[String]>);

pub fn write(recording: &Recording, trace: &mut Trace<'_>, threads: &mut Threads<'_>) -> io::Result<()> {
    let mut stacks = StackCache::default();
    let [own, blocker] = ["thread", "blocker"].map(|key| trace.intern(Table::Key, key));
    for gaps in groups(single_gaps(recording, &mut stacks), |gap| Some((gap.process, gap.tid, gap.doing.cause))) {
        let (process, cause) = (threads.process(trace, gaps[0].process), gaps[0].doing.cause.name());
        let track = trace.named_track(&format!("Longest gaps of thread {}: {cause}", gaps[0].tid), Some(process));
        for gap in gaps {
            let texts = [(own, Some(&gap.doing)), (blocker, gap.blocker.as_ref().map(|it| &it.doing))];
            for (key, doing) in texts.into_iter().filter_map(|(key, doing)| Some((key, doing?))) {
                let text = trace.intern(Table::Value, &doing.text());
                trace.argument(key, Value::Text(text));
            }
            let title = trace.title("gap", cause);
            trace.slice(track, title, gap.start_ns, Some(gap.start_ns.saturating_add(gap.duration_ns)))?;
        }
    }
    let mut known = FxHashMap::default();
    let all = recording.intervals.iter().flat_map(|interval| &interval.profile.timeline);
    for mut own in groups(all, |it| Some((it.key.process, it.key.thread))) {
        own.sort_by_key(|stretch| stretch.start_ns);
        let process = threads.process(trace, own[0].key.process);
        let track = trace.named_track(&format!("Profile of thread {}", own[0].key.thread.unwrap_or(0)), Some(process));
        let labelled = own.into_iter().map(|stretch| {
            let labels = known.entry(stretch.key).or_insert_with(|| labels(recording, stretch, &mut stacks));
            (stretch, labels.clone())
        });
        nest(trace, track, &labelled.collect::<Vec<_>>(), 0)?;
    }
    Ok(())
}

/// The outermost label says whether the thread was in a gap, so that a search or a query can keep to those.
fn labels(recording: &Recording, stretch: &Stretch, stacks: &mut StackCache) -> Arc<[String]> {
    /// Perfetto keeps no deeper slices.
    const MAX_FRAMES: usize = 250;
    let (key, stack) = (stretch.key, stacks.of(recording, stretch.key.stack));
    let root = if key.is_in_gap { "[in a gap]" } else { "[no gap]" };
    let frames = stack.iter().flat_map(|stack| stack.unfolded().rev()).map(|frame| frame.short_name()).take(MAX_FRAMES);
    [root.into()].into_iter().chain(frames).chain([key.cause.frame_name().into()]).collect()
}

/// Writes a slice for each run of stretches that have the same label at `depth`, and then the slices inside it.
fn nest(trace: &mut Trace<'_>, track: Track, stretches: &[Labelled], depth: usize) -> io::Result<()> {
    let end_ns = |stretch: &Stretch| stretch.start_ns.saturating_add(stretch.duration_ns);
    let goes_on =
        |one: &Labelled, next: &Labelled| end_ns(one.0) == next.0.start_ns && one.1.get(depth) == next.1.get(depth);
    for run in stretches.chunk_by(goes_on) {
        if let Some(label) = run[0].1.get(depth) {
            let title = trace.title("profile", label);
            trace.slice(track, title, run[0].0.start_ns, Some(end_ns(run[run.len() - 1].0)))?;
            nest(trace, track, run, depth + 1)?;
        }
    }
    Ok(())
}
