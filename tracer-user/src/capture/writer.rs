//! Keeps a capture on disk up to date, and its size bounded.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::{Cause, Error, draft::Draft, encoded::Encoded, header, place::Place};
use crate::model::Delta;

/// Compaction is due at twice the compacted size plus this much: on disk, or decompressed.
const SLACK_BYTES: u64 = 4 << 20;
const SLACK_CONTENT_BYTES: u64 = 64 << 20;
/// A compaction that failed is not due again for this long, plus ten times what it took.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Writer {
    path: PathBuf,
    place: Place,
    file: File,
    /// Set while the name still belongs to the file that is being overwritten.
    draft: Option<Draft>,
    size: Size,
    compacted: Size,
    /// A delta is missing from the file, so no later one may follow.
    behind: bool,
    retry_at: Instant,
}

#[derive(Clone, Copy)]
struct Size {
    blocks: u32,
    bytes: u64,
    content_bytes: u64,
}

impl Writer {
    /// Starts a capture that only `owner`, a user and a group id, can read.
    ///
    /// With `overwrite`, an existing file stays as it is until the first [`append`](Self::append) or
    /// [`compact`](Self::compact) succeeds.
    pub fn create(path: &Path, overwrite: bool, owner: Option<(u32, u32)>) -> Result<Self, Error> {
        let create = || {
            let place = Place::open(path, owner)?;
            let (file, draft) = match place.existing_file()? {
                None => (place.create()?, None),
                Some(_) if overwrite => place.draft().map(|(file, draft)| (file, Some(draft)))?,
                Some(_) => return Err(Cause::Exists),
            };
            let size = write_header(&file).inspect_err(|_| place.remove(&file)).map_err(Cause::Write)?;
            let (path, retry_at) = (path.to_owned(), Instant::now());
            Ok(Self { path, place, file, draft, size, compacted: size, behind: false, retry_at })
        };
        create().map_err(|cause| cause.at(path))
    }

    /// Removes the capture. A file that it has not replaced yet stays.
    pub fn discard(self) {
        self.place.remove(&self.file);
    }

    /// Adds a delta. After one failure every append fails, until a compaction succeeds.
    pub fn append(&mut self, delta: &Delta) -> Result<(), Error> {
        self.append_encoded(Encoded::of_delta(delta))
    }

    pub(super) fn append_encoded(&mut self, delta: Encoded) -> Result<(), Error> {
        if self.behind {
            return Err(Cause::Behind.at(&self.path));
        }
        self.try_append(delta).map_err(|cause| {
            self.behind = true;
            // If this fails too, the reader stops at the partial block.
            let _ = self.file.set_len(self.size.bytes);
            cause.at(&self.path)
        })
    }

    /// Notes that a delta will not be appended, and returns the error that later appends give.
    pub(super) fn fall_behind(&mut self) -> Error {
        self.behind = true;
        Cause::Behind.at(&self.path)
    }

    /// Returns whether the file has outgrown what it holds, or has fallen behind.
    pub fn wants_compaction(&self) -> bool {
        (self.has_doubled() || self.behind) && Instant::now() >= self.retry_at
    }

    /// Decides whether to compact at the end of a run. A large file that is up to date is left as it is, since that
    /// would keep the user waiting to save half of it at best.
    pub(super) fn wants_last_compaction(&self) -> bool {
        self.behind || self.has_doubled() || self.size.content_bytes <= SLACK_CONTENT_BYTES
    }

    fn has_doubled(&self) -> bool {
        self.size.bytes > 2 * self.compacted.bytes + SLACK_BYTES
            || self.size.content_bytes > 2 * self.compacted.content_bytes + SLACK_CONTENT_BYTES
    }

    /// Replaces the file, in one step, by one that holds only `whole`. On failure the file stays as it was, so a
    /// compaction is no substitute for an append.
    pub fn compact(&mut self, whole: Delta) -> Result<(), Error> {
        self.compact_encoded(Encoded::of_delta(&whole))
    }

    pub(super) fn compact_encoded(&mut self, whole: Encoded) -> Result<(), Error> {
        let started = Instant::now();
        self.try_compact(whole).map_err(|cause| {
            self.retry_at = Instant::now() + RETRY_AFTER + 10 * started.elapsed();
            cause.at(&self.path)
        })
    }

    fn try_append(&mut self, delta: Encoded) -> Result<(), Cause> {
        let size = write_delta(&self.file, self.size, delta).map_err(Cause::Write)?;
        if let Some(draft) = &mut self.draft {
            self.place.publish(&self.file, |file| draft.unlink_and_replace(file))?;
        }
        (self.size, self.draft) = (size, None);
        Ok(())
    }

    fn try_compact(&mut self, whole: Encoded) -> Result<(), Cause> {
        let (file, mut draft) = self.place.draft()?;
        let size = write_header(&file).and_then(|size| write_delta(&file, size, whole)).map_err(Cause::Write)?;
        if self.draft.is_none() && self.place.is_taken_from(&self.file)? {
            return Err(Cause::Displaced);
        }
        self.place.publish(&file, |file| draft.replace(file))?;
        (self.file, self.draft, self.size, self.compacted, self.behind) = (file, None, size, size, false);
        Ok(())
    }
}

fn write_header(file: &File) -> io::Result<Size> {
    let header = header();
    file.write_all_at(&header, 0)?;
    Ok(Size { blocks: 0, bytes: header.len() as u64, content_bytes: 0 })
}

fn write_delta(file: &File, mut size: Size, delta: Encoded) -> io::Result<Size> {
    delta.write(|block| {
        file.write_all_at(&block.to_bytes(size.blocks), size.bytes)?;
        size.blocks = size.blocks.wrapping_add(1);
        size.bytes += block.stored_bytes() as u64;
        size.content_bytes += block.content_bytes as u64;
        Ok(())
    })?;
    Ok(size)
}

#[cfg(test)]
mod tests {
    use std::{
        fs, mem,
        os::unix::fs::{MetadataExt, symlink},
    };

    use tempfile::TempDir;

    use super::{
        super::{fixtures::*, read},
        *,
    };
    use crate::{
        model::{History, LedgerKey, Level, Site, SiteId},
        probes::api::Space,
        target::ProcessId,
    };

    fn place() -> (TempDir, PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("run.gtrace");
        (directory, path)
    }

    fn entries(directory: &TempDir) -> usize {
        fs::read_dir(directory).unwrap().count()
    }

    #[test]
    fn a_capture_stays_private_and_whole_through_compaction() {
        let ((directory, path), deltas) = (place(), run(&[vec![1], vec![2], vec![3]]));
        let owner = rustix::process::geteuid().is_root().then_some((1234, 5678));
        let mut writer = Writer::create(&path, false, owner).unwrap();
        let created = fs::metadata(&path).unwrap();
        deltas[..2].iter().for_each(|delta| writer.append(delta).unwrap());
        writer.compact(recording(&deltas[..2]).to_delta()).unwrap();
        writer.append(&deltas[2]).unwrap();
        assert_eq!(read(&path).unwrap(), recording(&deltas));
        assert_eq!(entries(&directory), 1);
        for metadata in [created, fs::metadata(&path).unwrap()] {
            assert_eq!(metadata.mode() & 0o777, 0o600);
            assert!(owner.is_none_or(|owner| owner == (metadata.uid(), metadata.gid())));
        }
    }

    #[test]
    fn an_old_file_is_replaced_only_by_force_and_by_content() {
        let ((directory, path), deltas) = (place(), run(&[vec![1]]));
        Writer::create(&path, false, None).unwrap().discard();
        assert_eq!(entries(&directory), 0);

        fs::write(&path, "old").unwrap();
        assert!(Writer::create(&path, false, None).err().unwrap().to_string().contains("--force"));
        Writer::create(&path, true, None).unwrap().discard();
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), entries(&directory)), ("old", 1));

        Writer::create(&path, true, None).unwrap().append(&deltas[0]).unwrap();
        assert_eq!((read(&path).unwrap(), entries(&directory)), (recording(&deltas), 1));
    }

    #[test]
    fn replacing_an_old_file_at_the_start_makes_no_other_name() {
        use rustix::fs::inotify;

        let ((directory, path), mut buffer) = (place(), [mem::MaybeUninit::uninit(); 1024]);
        fs::write(&path, "old").unwrap();
        let watcher = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&watcher, directory.path(), inotify::WatchFlags::CREATE).unwrap();
        Writer::create(&path, true, None).unwrap().append(&tick(0, "cudaMalloc", &[1])).unwrap();
        let mut events = inotify::Reader::new(&watcher, &mut buffer);
        let names: Vec<_> = std::iter::from_fn(|| Some(events.next().ok()?.file_name()?.to_owned())).collect();
        assert_eq!(names, [c"run.gtrace".to_owned()]);
    }

    #[test]
    fn a_finished_capture_loses_its_ending_first_and_then_its_single_calls() {
        let ((_directory, path), whole) = (place(), recording(&run(&[vec![1, 2], vec![3]])));
        Writer::create(&path, false, None).unwrap().compact_encoded(Encoded::of_recording(&whole)).unwrap();
        let (file, mut kept) = (File::options().write(true).open(&path).unwrap(), Vec::new());
        for length in (0..file.metadata().unwrap().len()).rev() {
            file.set_len(length).unwrap();
            let Ok(opened) = read(&path) else { break };
            assert!(opened.total == whole.total && opened.tables == whole.tables);
            assert!(opened.meta.run.ending.is_none() && opened.meta.notes[0].missed_calls);
            kept.push(opened.calls.kept());
        }
        kept.dedup();
        assert_eq!(kept, [3, 0]);
    }

    #[test]
    fn only_regular_files_are_replaced() {
        let (directory, target) = place();
        let at = |name| directory.path().join(name);
        symlink(&target, at("link")).unwrap();
        fs::create_dir(at("directory")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, at("fifo"), rustix::fs::Mode::RWXU).unwrap();
        for name in ["link", "directory", "fifo", "new/"] {
            let error = Writer::create(&at(name), true, None).err().unwrap();
            assert!(matches!(error.cause, Cause::NotReplaceable(_)), "{error}");
        }
        assert_eq!(entries(&directory), 3);
    }

    #[test]
    fn a_failed_append_leaves_no_hole_and_compaction_heals_it() {
        let ((_directory, path), deltas) = (place(), run(&[vec![1], vec![2], vec![3]]));
        let mut writer = Writer::create(&path, false, None).unwrap();
        writer.append(&deltas[0]).unwrap();
        let writable = mem::replace(&mut writer.file, File::open(&path).unwrap());
        assert!(matches!(writer.append(&deltas[1]).unwrap_err().cause, Cause::Write(_)));
        writer.file = writable;
        assert!(matches!(writer.append(&deltas[2]).unwrap_err().cause, Cause::Behind));
        assert_eq!(read(&path).unwrap().total, recording(&deltas[..1]).total);

        assert!(writer.wants_compaction());
        writer.compact(recording(&deltas).to_delta()).unwrap();
        assert!(!writer.wants_compaction());
        assert_eq!(read(&path).unwrap(), recording(&deltas));
    }

    #[test]
    fn a_file_that_took_the_name_is_left_alone() {
        let (directory, path) = place();
        let mut writer = Writer::create(&path, false, None).unwrap();
        fs::remove_file(&path).unwrap();
        fs::write(&path, "other").unwrap();
        assert!(matches!(writer.compact(Delta::default()).unwrap_err().cause, Cause::Displaced));
        writer.discard();
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), entries(&directory)), ("other", 1));
    }

    #[test]
    fn a_large_recording_is_split_and_compacted_only_once_it_has_doubled() {
        let ((_directory, path), mut deltas) = (place(), run(&[vec![1]]));
        let mut history = History::default();
        (0..24).for_each(|tick| history.push(tick << 32, (tick + 1) << 32, Level::flat(tick)));
        let ledger = LedgerKey { process: ProcessId(0), space: Space::Device, device: None };
        let site = Site { history, ..Site::new(ledger, "cudaMalloc".into(), None) };
        deltas[0].tables.sites = (0..100_000).map(|id| (SiteId(id), site.clone())).collect();
        let mut writer = Writer::create(&path, false, None).unwrap();
        writer.append(&deltas[0]).unwrap();
        assert!(writer.wants_compaction());
        writer.compact(deltas[0].clone()).unwrap();
        assert!(writer.size.blocks > 3);
        assert!(read(&path).unwrap() == recording(&deltas));
        writer.append(&deltas[0]).unwrap();
        assert!(!writer.wants_compaction());
    }
}
