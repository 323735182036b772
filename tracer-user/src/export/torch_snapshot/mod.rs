//! Exports one process's tensors as the pickle that `torch.cuda.memory._dump_snapshot()` writes.
//!
//! A capture has bytes by stack, and no single block. Each device becomes one segment of its reserved bytes, in which
//! the blocks lie end to end, oldest first.

mod blocks;
mod schema;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use self::schema::{Block, Event, Frame, Frames, Segment, Settings, Snapshot};
use super::{Error, Input, signed};
use crate::{
    model::Recording,
    report::{Allocator, Leak, Sample, Stack, Tensors, or_unknown},
    text,
};

const RECONSTRUCTED: &str = "Totals and the bytes of each stack are exact. Addresses, segments, streams, the split of a \
                             stack's bytes into blocks and their times are reconstructed, so the snapshot says nothing \
                             of fragmentation. Its timeline has only the tensors that are still held.";
const RECONSTRUCTED_BLOCK: &str = "Reconstructed by gputrace: only the sum of this stack's blocks is exact.";
/// Every block repeats its stack, so blocks are joined where they would have more frames than this in all.
const MAX_FRAMES: u64 = 100_000;
/// `device_traces` has an entry for each ordinal up to the highest, and PyTorch keeps an ordinal in a signed byte.
const MAX_DEVICE: u32 = 127;
const FIRST_ADDRESS: i64 = 1 << 40;

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let (report, tensors) = (input.report(), input.tensors()?);
    let devices = devices(tensors)?;
    if devices.is_empty() {
        return Err(Error::NoAllocator);
    }
    let held = || tensors.stacks().filter(|row| row.released_by.is_none());
    let most_blocks = most_blocks(&held().collect::<Vec<_>>());
    let mut notices = vec![RECONSTRUCTED.to_owned()];
    if held().any(|row| row.blocks > most_blocks) {
        notices
            .push(format!("To keep the file small, no stack has more than {}.", text::counted(most_blocks, "block")));
    }
    if tensors.allocators.iter().any(|it| it.allocated_before_bytes.is_none() || it.reserved_bytes.is_none()) {
        notices.push(
            "Without its cache PyTorch reports no totals, so the snapshot has only the tensors allocated while tracing."
                .into(),
        );
    }
    let subject = format!("Exported by gputrace from {}.", report.subject_text());
    let caveats = [subject].into_iter().chain(notices.into_iter().map(|it| input.notice(it))).chain(input.caveats());
    let mut snapshot = Snapshot {
        allocator_settings: Settings { gputrace: caveats.collect() },
        segments: Vec::new(),
        device_traces: Vec::new(),
    };
    let mut address = FIRST_ADDRESS;
    for (device, allocator) in devices {
        let rows = held().filter(|row| row.device == allocator.device);
        let (segment, events) = segment(input.recording, allocator, rows, most_blocks, address);
        address = address.saturating_add(segment.total_size).saturating_add(FIRST_ADDRESS);
        snapshot.device_traces.resize_with(device as usize, Vec::new);
        snapshot.device_traces.push(events);
        snapshot.segments.extend((segment.total_size > 0).then_some(Segment { device, ..segment }));
    }
    let written = serde_pickle::to_writer(&mut &mut *output, &snapshot, serde_pickle::SerOptions::new());
    written.map_err(|error| match error {
        serde_pickle::Error::Io(error) => Error::Write(error),
        other => Error::Write(io::Error::other(other)),
    })
}

/// Returns the allocators by CUDA ordinal, or fails unless they are all of one process.
fn devices(tensors: &Tensors) -> Result<BTreeMap<u32, &Allocator>, Error> {
    let pids: BTreeMap<_, _> = tensors.allocators.iter().map(|it| (it.process, it.pid)).collect();
    if pids.len() > 1 {
        return Err(Error::SeveralProcesses(
            pids.into_values().map(|it| or_unknown(it, |pid| pid.to_string())).collect(),
        ));
    }
    let mut devices = BTreeMap::new();
    for allocator in &tensors.allocators {
        let device = allocator.device.unwrap_or(0);
        if device > MAX_DEVICE || devices.insert(device, allocator).is_some() {
            return Err(Error::UnknownDevice);
        }
    }
    Ok(devices)
}

/// How many blocks one stack may have within [`MAX_FRAMES`]. It is a power of two.
fn most_blocks(rows: &[&Leak]) -> u64 {
    let depth = |row: &Leak| 1 + row.stack.as_ref().map_or(0, |stack| stack.frames.len() as u64);
    let frames = |most: u64| rows.iter().map(|row| row.blocks.min(most) * depth(row)).sum::<u64>();
    (0..=MAX_FRAMES.ilog2()).rev().map(|bits| 1 << bits).find(|most| frames(*most) <= MAX_FRAMES).unwrap_or(1)
}

/// Builds the segment of one allocator, and an allocation event for each of its blocks whose stack is known.
fn segment<'a>(
    recording: &Recording,
    allocator: &Allocator,
    rows: impl Iterator<Item = &'a Leak>,
    most_blocks: u64,
    address: i64,
) -> (Segment, Vec<Event>) {
    let mut seen: Vec<_> = rows.flat_map(|row| dated_blocks(recording, row, most_blocks)).collect();
    seen.sort_by_key(|(at_ns, ..)| *at_ns);
    let before = allocator.allocated_before_bytes.unwrap_or(0);
    let listed = seen.iter().map(|(_, bytes, _)| *bytes).fold(before, u64::saturating_add);
    let allocated = allocator.allocated_bytes.max(listed);
    let reserved = allocator.reserved_bytes.unwrap_or(0).max(allocated);

    let (mut blocks, mut events, mut next) = (Vec::new(), Vec::new(), address);
    let mut add = |bytes: u64, state, frames| {
        let (address, size) = (next, signed(bytes));
        blocks.extend((size > 0).then_some(Block { address, size, requested_size: size, state, frames }));
        next = next.saturating_add(size);
        address
    };
    add(before, "active_allocated", [word("[tensors from before the attach]")].into());
    add(allocated - listed, "active_allocated", [word("[tensors that are suppressed or filtered out]")].into());
    for (at_ns, bytes, frames) in seen {
        events.push(Event {
            action: "alloc",
            addr: add(bytes, "active_allocated", frames.clone()),
            size: signed(bytes),
            stream: 0,
            time_us: recording.meta.run.started_unix_ns.saturating_add_unsigned(at_ns) / 1000,
            frames,
            user_metadata: RECONSTRUCTED_BLOCK,
        });
    }
    add(reserved - allocated, "inactive", [word("[free in PyTorch's cache]")].into());
    let segment = Segment {
        device: 0,
        address,
        total_size: signed(reserved),
        allocated_size: signed(allocated),
        active_size: signed(allocated),
        requested_size: signed(allocated),
        stream: 0,
        segment_type: "large",
        blocks,
    };
    (segment, events)
}

/// Returns the time, size and stack of each block of a row. A block is dated by when [`blocks::floor`] rose to hold it.
fn dated_blocks(recording: &Recording, row: &Leak, most_blocks: u64) -> Vec<(u64, u64, Frames)> {
    let site = recording.tables.sites.get(&row.site);
    let end_ns = site.and_then(|site| site.shutdown).map_or(recording.elapsed_ns(), |then| then.at_ns);
    let floor = site.map(|site| blocks::floor(site, end_ns)).unwrap_or_default();
    let (frames, mut held) = (frames(row), 0);
    let dated = blocks::sizes(row.bytes, row.blocks.min(most_blocks)).map(|bytes| {
        held += bytes;
        let reached = floor.iter().find(|(_, level)| *level >= held);
        (reached.map_or(end_ns, |(at_ns, _)| *at_ns), bytes, frames.clone())
    });
    dated.collect()
}

fn frames(row: &Leak) -> Frames {
    let known = row.stack.as_deref().into_iter().flat_map(Stack::unfolded).map(|frame| Frame {
        filename: inert(frame.file.as_deref().or(frame.module.as_deref()).unwrap_or_default()),
        line: frame.line.unwrap_or(0),
        name: inert(&frame.short_name()),
    });
    known.chain(Sample::from(row).missing_text().map(word)).collect()
}

/// Makes a name safe for PyTorch's flame graphs, which join frames with `;` and have one stack on a line.
fn inert(name: &str) -> String {
    text::printable(name).replace(';', ":")
}

/// Makes a frame that carries a remark and stands for no code.
fn word(text: &str) -> Frame {
    Frame { filename: "gputrace".into(), line: 0, name: text.into() }
}
