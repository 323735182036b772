//! Builds a recording from as much of a capture as is whole.

use std::{
    fs::File,
    io::{BufReader, Read},
    mem,
    path::Path,
};

use super::{
    Cause, Damage, Error, MAGIC, VERSION,
    block::{Block, read_up_to},
};
use crate::{
    model::{Delta, Meta, Note, Recording, edit::Validator},
    probes::Layers,
};

/// Bounds what is read of one capture. A small file could otherwise take any amount of memory and time.
#[derive(Clone, Copy)]
struct Limits {
    /// The bytes of all blocks together, decompressed.
    content_bytes: u64,
    /// The intervals beyond one for each block, which is what a run writes however long it lasts.
    intervals: u64,
}

const LIMITS: Limits = Limits { content_bytes: 4 << 30, intervals: 1_000_000 };
/// Merging old intervals takes time quadratic in the number that arrive at once.
const INTERVALS_AT_ONCE: usize = 256;

/// Opens a capture. If it is cut short or damaged, the recording holds what came before that, and a note.
pub fn read(path: &Path) -> Result<Recording, Error> {
    let file = File::open(path).map_err(Cause::Read);
    file.and_then(|file| read_from(BufReader::new(file))).map_err(|cause| cause.at(path))
}

fn read_from(input: impl Read) -> Result<Recording, Cause> {
    read_within(input, LIMITS)
}

/// Why the rest of a capture is not read.
enum Stop {
    Damage(Damage),
    Limit(&'static str),
}

fn read_within(mut input: impl Read, limits: Limits) -> Result<Recording, Cause> {
    read_header(&mut input)?;
    let (mut recording, mut validator) = (Recording::default(), Validator::default());
    let (mut blocks, mut intervals, mut content_bytes) = (0u64, 0, 0);
    let mut expect_more = true;
    let stop = loop {
        let block = match Block::read(&mut input, blocks as u32)? {
            Ok(Some(block)) => block,
            Ok(None) => break expect_more.then_some(Stop::Damage(Damage::Cut)),
            Err(damage) => break Some(Stop::Damage(damage)),
        };
        content_bytes += block.content.len() as u64;
        if content_bytes > limits.content_bytes {
            break Some(Stop::Limit("4 GiB after decompression"));
        }
        let mut delta = match block.decode() {
            Ok(delta) => delta,
            Err(damage) => break Some(Stop::Damage(damage)),
        };
        intervals += delta.intervals.len().saturating_sub(1) as u64;
        if intervals > limits.intervals {
            break Some(Stop::Limit("a million intervals"));
        }
        (blocks, expect_more) = (blocks + 1, block.continued);
        delta.validate(&mut validator);
        apply(&mut recording, delta);
    };
    infer_layers(&mut recording.meta);

    let seconds = recording.elapsed_ns() as f64 / 1e9;
    let caveat = if expect_more { ", from which stacks, sites or single calls may be missing" } else { "" };
    let shown = format!("Only what came before it is shown: the first {seconds:.1} s{caveat}.");
    let shortfall = match stop {
        Some(Stop::Damage(damage)) if blocks == 0 => return Err(Cause::NoBlock(damage)),
        Some(Stop::Limit(limit)) if blocks == 0 => return Err(Cause::TooLarge(limit)),
        Some(Stop::Damage(damage)) => Some(format!("Block {} of the capture {damage}. {shown}", blocks + 1)),
        Some(Stop::Limit(limit)) => {
            Some(format!("Block {} of the capture is past the limit of {limit}. {shown}", blocks + 1))
        }
        None => recording.meta.run.ending.is_none().then(|| {
            format!(
                "The capture stops at {seconds:.1} s, before the end of the run: gputrace is still running, was \
                 killed or could not write, or the file was cut short."
            )
        }),
    };
    let repaired =
        validator.has_repaired.then(|| "The capture holds impossible values, which were corrected or dropped.".into());
    recording.meta.notes.extend(shortfall.into_iter().chain(repaired).map(|text| Note { text, missed_calls: true }));
    Ok(recording)
}

/// Recovers `Run::layers` in a capture from before that field, which tells of `--layers` only by a note.
fn infer_layers(meta: &mut Meta) {
    for (start, layers) in [
        ("Only the runtime was probed (--layers)", Layers::Runtime),
        ("Only the driver was probed (--layers)", Layers::Driver),
    ] {
        if meta.notes.iter().any(|note| note.text.starts_with(start)) {
            meta.run.layers = layers;
        }
    }
}

fn read_header(input: &mut impl Read) -> Result<(), Cause> {
    let header = read_up_to(input, MAGIC.len() + size_of_val(&VERSION)).map_err(Cause::Read)?;
    if header.is_empty() {
        return Err(Cause::Empty);
    }
    let (magic, version) = header.split_at(MAGIC.len().min(header.len()));
    if !MAGIC.starts_with(magic) {
        return Err(Cause::NotACapture);
    }
    match version.try_into().map(u32::from_le_bytes) {
        Err(_) => Err(Cause::NoBlock(Damage::Cut)),
        Ok(0) => Err(Cause::NotACapture),
        Ok(1..=VERSION) => Ok(()),
        Ok(newer) => Err(Cause::Newer(newer)),
    }
}

fn apply(recording: &mut Recording, mut delta: Delta) {
    let mut intervals = mem::take(&mut delta.intervals).into_iter();
    loop {
        delta.intervals = intervals.by_ref().take(INTERVALS_AT_ONCE).collect();
        recording.apply(mem::take(&mut delta));
        if intervals.len() == 0 {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{
        super::{block::TARGET_BYTES, fixtures::*, header},
        *,
    };
    use crate::{
        collect::Shed,
        model::{Durations, Gauge, GpuKey, GpuStats, GpuWork, Interval, SiteId, TaskKey, TaskStats},
        probes::Optional,
        report::fixture::{PROCESS, corrupt},
        samplers::Metric,
    };

    /// Returns a capture, and the offset at which each of its blocks ends.
    fn capture(deltas: &[Delta], target: usize) -> (Vec<u8>, Vec<usize>) {
        let (mut bytes, mut ends) = (header(), Vec::new());
        for delta in deltas {
            Block::encode(delta, target, false, &mut |block| {
                bytes.extend(block.to_bytes(ends.len() as u32)?);
                ends.push(bytes.len());
                Ok(())
            })
            .unwrap();
        }
        (bytes, ends)
    }

    fn read_content(content: Vec<u8>) -> Result<Recording, Cause> {
        read_from(&[header(), Block { content, continued: false }.to_bytes(0).unwrap()].concat()[..])
    }

    /// Checks that `bytes` opens as the first `whole` deltas with one note, or is refused if there are none.
    fn assert_opens_up_to(bytes: &[u8], deltas: &[Delta], whole: usize) {
        let result = read_from(bytes);
        assert_eq!(result.is_ok(), whole > 0);
        if let Ok(mut opened) = result {
            assert!(opened.meta.notes.pop().unwrap().missed_calls);
            assert_eq!(opened, recording(&deltas[..whole]));
        }
    }

    fn runs() -> impl Strategy<Value = Vec<Delta>> {
        prop::collection::vec(prop::collection::vec(0..1u64 << 40, 0..20), 1..5).prop_map(|ticks| run(&ticks))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 8, ..crate::seeded() })]

        #[test]
        fn a_run_comes_back_however_it_is_split(deltas in runs(), target in 1..3000usize) {
            let expected = recording(&deltas);
            prop_assert_eq!(&read_from(&capture(&deltas, target).0[..]).unwrap(), &expected);
            prop_assert_eq!(&read_from(&capture(&[expected.to_delta()], target).0[..]).unwrap(), &expected);
        }

        #[test]
        fn a_cut_at_any_byte_keeps_the_whole_blocks(deltas in runs()) {
            let (bytes, ends) = capture(&deltas, TARGET_BYTES);
            for cut in 0..bytes.len() {
                assert_opens_up_to(&bytes[..cut], &deltas, ends.partition_point(|end| *end <= cut));
            }
        }

        #[test]
        fn a_flipped_bit_in_any_byte_is_noticed(deltas in runs(), bit in 0..8usize) {
            let (mut bytes, ends) = capture(&deltas, TARGET_BYTES);
            for at in 0..bytes.len() {
                bytes[at] ^= 1 << ((at + bit) % 8);
                // The version has no checksum. The reader is the same for all, so an earlier number loses nothing.
                let version = u32::from_le_bytes(bytes[MAGIC.len()..][..4].try_into().unwrap());
                if (1..VERSION).contains(&version) {
                    prop_assert_eq!(read_from(&bytes[..]).unwrap(), recording(&deltas));
                } else {
                    assert_opens_up_to(&bytes, &deltas, ends.partition_point(|end| *end <= at));
                }
                bytes[at] ^= 1 << ((at + bit) % 8);
            }
        }

        #[test]
        fn garbage_under_a_valid_checksum_is_refused_or_made_sound(deltas in runs(), byte: u8) {
            let content = rmp_serde::to_vec_named(&deltas[0]).unwrap();
            for at in 0..content.len() {
                let mut content = content.clone();
                content[at] = byte.wrapping_add(at as u8);
                let Ok(opened) = read_content(content) else { continue };
                prop_assert!(opened.intervals.iter().all(|interval| interval.start_ns <= interval.end_ns));
                for stats in opened.total.calls.values() {
                    prop_assert_eq!(stats.latency.histogram().len(), stats.latency.count());
                }
            }
        }
    }

    #[test]
    fn a_cut_between_the_pieces_of_a_finished_run_is_noticed() {
        let (bytes, ends) = capture(&[recording(&run(&[vec![5], vec![6]])).to_delta()], 1);
        for end in &ends[..ends.len() - 1] {
            assert!(read_from(&bytes[..*end]).unwrap().meta.notes[0].text.contains("is cut short"));
        }
    }

    #[test]
    fn any_number_of_blocks_opens_and_a_limit_keeps_what_came_before() {
        let mut deltas = run(&vec![vec![1]; 20]);
        let within = |deltas: &[Delta], content_bytes| {
            read_within(&capture(deltas, TARGET_BYTES).0[..], Limits { content_bytes, intervals: 5 })
        };
        assert_eq!(within(&deltas, u64::MAX).unwrap(), recording(&deltas));

        let seven_blocks = deltas[..7].iter().map(|delta| rmp_serde::to_vec_named(delta).unwrap().len() as u64).sum();
        let too_large = within(&deltas, seven_blocks);
        deltas[7].intervals = vec![deltas[7].intervals[0].clone(); 7];
        for opened in [too_large, within(&deltas, u64::MAX)] {
            let mut opened = opened.unwrap();
            let note = opened.meta.notes.pop().unwrap();
            assert!(note.missed_calls && note.text.contains("Block 8 of the capture is past the limit"), "{note:?}");
            assert_eq!(opened, recording(&deltas[..7]));
        }
        assert!(matches!(within(&deltas, 1), Err(Cause::TooLarge(_))));
    }

    #[test]
    fn an_older_capture_has_its_layers_from_its_note() {
        for layers in [Layers::All, Layers::Runtime, Layers::Driver] {
            let mut deltas = run(&[vec![1]]);
            let note = layers.caveat().map(|text| Note { text: text.into(), missed_calls: false });
            deltas[0].meta.as_mut().unwrap().notes.extend(note);
            assert_eq!(read_from(&capture(&deltas, TARGET_BYTES).0[..]).unwrap().meta.run.layers, layers);
        }
    }

    #[test]
    fn a_missing_block_is_noticed() {
        let deltas = run(&[vec![1], vec![2], vec![3]]);
        let (mut bytes, ends) = capture(&deltas, TARGET_BYTES);
        bytes.drain(ends[0]..ends[1]);
        assert_opens_up_to(&bytes, &deltas, 1);
    }

    #[test]
    fn impossible_values_are_repaired_with_a_note() {
        let mut deltas = run(&[vec![1], vec![2]]);
        for delta in &mut deltas {
            let interval = &mut delta.intervals[0];
            (interval.start_ns, interval.end_ns) = (u64::MAX, 3);
            interval.gpus.insert((0, Metric::PowerWatts), Gauge::of(f64::NAN));
            let buckets = rmp_serde::to_vec(&[(u64::MAX, 7), (9, u64::MAX), (4, u64::MAX)]).unwrap();
            interval.calls.values_mut().for_each(|stats| stats.latency = rmp_serde::from_slice(&buckets).unwrap());
        }
        let opened = read_from(&capture(&deltas, TARGET_BYTES).0[..]).unwrap();
        assert!(opened.meta.notes[0].text.contains("impossible values"));
        assert!(opened.total.gpus.is_empty());
        let latency = &opened.total.calls.values().next().unwrap().latency;
        assert!(latency.buckets().is_sorted());
        assert_eq!(latency.histogram().value_at_quantile(0.5), 9);
    }

    #[test]
    fn no_histogram_stays_unsorted_and_no_number_nan() {
        let mut delta = corrupt().to_delta();
        let task = TaskKey { process: PROCESS, thread: "main".into(), region: None, calls: Vec::new() };
        delta.intervals[0].tasks.insert(task, TaskStats { spread: f64::NAN, ..TaskStats::default() });
        let shed = Shed { what: Optional::Heap, at_ns: 0, overhead_percent: f64::NAN };
        delta.meta.as_mut().unwrap().shed.push(shed);
        delta.validate(&mut Validator::default());
        assert!(!format!("{delta:?}").contains("NaN"));
        let churn = &delta.tables.sites[&SiteId(3)].churn;
        for histogram in [&churn.sizes, &churn.lifetimes] {
            assert_eq!(histogram.0, [(0, 0), (64, u64::MAX), (u8::MAX, u64::MAX)]);
        }
    }

    #[test]
    fn reversed_extremes_of_gpu_time_are_forgotten() {
        let (mut delta, mut validator) = (tick(0, "cudaMalloc", &[1]), Validator::default());
        let key =
            GpuKey { process: PROCESS, device: None, work: GpuWork::Memset, call: None, stack: None, launched: None };
        let running = Durations { count: 2, total_ns: 10, range_ns: Some((9, 1)) };
        delta.intervals[0].gpu_timing.work.insert(key.clone(), GpuStats { running, ..GpuStats::default() });
        delta.validate(&mut validator);
        assert!(validator.has_repaired && delta.intervals[0].gpu_timing.work[&key].running.range_ns.is_none());
    }

    #[test]
    fn a_flood_of_intervals_is_merged_as_it_is_read() {
        let flood = Delta { intervals: vec![Interval::default(); 50_000], ..Delta::default() };
        assert!(read_from(&capture(&[flood], TARGET_BYTES).0[..]).unwrap().intervals.len() < 1000);
    }

    #[test]
    fn unknown_fields_are_skipped_unless_nested_too_deep() {
        let with_field = |depth: usize| {
            let mut content = rmp_serde::to_vec_named(&run(&[vec![1]])[0]).unwrap();
            content[0] += 1;
            content.extend([&b"\xa3new"[..], &vec![0x91; depth], &[0]].concat());
            read_content(content)
        };
        assert_eq!(with_field(3).unwrap(), recording(&run(&[vec![1]])));
        assert!(matches!(with_field(100_000), Err(Cause::NoBlock(Damage::Undecodable))));
    }

    #[test]
    fn a_decompression_bomb_is_refused() {
        let bomb = vec![0; super::super::block::MAX_BYTES + 1];
        assert!(matches!(read_content(bomb), Err(Cause::NoBlock(Damage::Oversized))));
    }

    #[test]
    fn what_is_no_capture_is_refused_with_its_name_and_the_fix() {
        let directory = tempfile::tempdir().unwrap();
        let newer = [&MAGIC[..], &7u32.to_le_bytes()].concat();
        for (name, bytes) in [("empty", &b""[..]), ("text", b"hello\n"), ("newer", &newer)] {
            std::fs::write(directory.path().join(name), bytes).unwrap();
        }
        for (name, expected) in [
            ("empty", "the file is empty"),
            ("text", "not a gputrace capture"),
            ("newer", &format!("version 7, and this gputrace reads up to version {VERSION}; upgrade")),
            ("missing", "check the path"),
            (".", "name a .gtrace file inside it"),
        ] {
            let path = directory.path().join(name);
            let message = read(&path).unwrap_err().to_string();
            assert!(message.starts_with(path.to_str().unwrap()) && message.contains(expected), "{message}");
        }
    }
}
