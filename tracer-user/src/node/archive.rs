//! Saves the capture of each incident in one folder, and removes the oldest to keep that within its quota.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};

use crate::{
    capture::Writer,
    model::Recording,
    mutex::lock,
    report::{FindingKind, Report},
    serve::exposition::Page,
    session::{Incident, say},
    target::Invoker,
    text,
};

/// Only files with this start and end count towards the quota, and no other is ever removed.
const PREFIX: &str = "incident-";
const SUFFIX: &str = ".gtrace";
const CAUSES: [&str; 4] = ["out_of_memory", "hang", "killed", "requested"];

pub struct Archive {
    folder: PathBuf,
    quota_bytes: u64,
    /// The incidents so far, by cause.
    counts: Mutex<BTreeMap<&'static str, u64>>,
    /// How many captures could not be kept.
    failures: Mutex<u64>,
    /// How many captures have been begun. It is locked while the folder is being changed.
    written: Mutex<u64>,
}

impl Archive {
    /// Creates the folder if need be, and checks that it takes a capture.
    pub fn open(folder: PathBuf, quota_bytes: u64) -> Result<Self> {
        let failed = || format!("cannot keep captures in {}. With --all, -o names a folder", folder.display());
        if !folder.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(failed)?;
            std::os::unix::fs::lchown(&folder, owner().map(|it| it.0), owner().map(|it| it.1)).with_context(failed)?;
        }
        let trial = folder.join(format!("{PREFIX}trial-{}", std::process::id()));
        Writer::create(&trial, true, owner()).with_context(failed)?.discard();
        let counts = Mutex::new(CAUSES.map(|cause| (cause, 0)).into());
        Ok(Self { folder, quota_bytes, counts, failures: Mutex::default(), written: Mutex::default() })
    }

    /// Saves a job's recording as it stands, unless it shows that nothing is wrong.
    pub fn keep(&self, job: &str, recording: &Mutex<Recording>, incident: Incident) {
        let is_stuck = || Report::new(&lock(recording)).findings.iter().any(|it| it.kind == FindingKind::StuckRank);
        let [out_of_memory, hang, killed, requested] = CAUSES;
        let (cause, ending) = match incident {
            Incident::OutOfMemory => (out_of_memory, "the job ran out of memory".into()),
            Incident::Blocked => (hang, "a call had not returned after --hang-after".into()),
            Incident::Silent if is_stuck() => (hang, "the ranks had waited for each other for --hang-after".into()),
            Incident::Silent => return,
            Incident::Killed { pid, signal } => (killed, format!("PID {pid} was killed by signal {signal}")),
            Incident::Requested => (requested, "gputrace received SIGUSR1".into()),
        };
        let mut whole = lock(recording).to_delta();
        whole.meta.iter_mut().for_each(|meta| meta.run.ending = Some(ending.clone()));
        let mut written = lock(&self.written);
        *written += 1;
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        let path = self.folder.join(format!("{PREFIX}{time}-{written}-{cause}{SUFFIX}"));
        let save = || {
            let mut writer = Writer::create(&path, false, owner())?;
            if let Err(error) = writer.append(&whole) {
                writer.discard();
                return Err(error.into());
            }
            self.make_room(&path)
        };
        match save() {
            Ok(()) => say(format_args!("{job}: {ending}; saved {}", path.display())),
            Err(error) => {
                *lock(&self.failures) += 1;
                say(format_args!("{job}: {ending}; no capture is kept: {error:#}"));
            }
        }
        *lock(&self.counts).entry(cause).or_default() += 1;
    }

    /// Removes the oldest captures until the rest fit. If the `newest` is too large by itself, it goes instead.
    fn make_room(&self, newest: &PathBuf) -> Result<()> {
        let bytes = fs::metadata(newest)?.len();
        if bytes > self.quota_bytes {
            fs::remove_file(newest)?;
        }
        ensure!(bytes <= self.quota_bytes, "it has {}. Give a larger --quota", text::bytes(bytes));
        let is_ours = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
        let entries = fs::read_dir(&self.folder)?.flatten().filter(|it| it.file_name().to_str().is_some_and(is_ours));
        let mut others: Vec<_> = entries
            .filter_map(|entry| Some((entry.metadata().ok().filter(fs::Metadata::is_file)?, entry.path())))
            .filter(|(_, path)| path != newest)
            .collect();
        others.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
        let mut total = bytes;
        for (metadata, path) in others {
            total += metadata.len();
            if total > self.quota_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    pub fn write_metrics(&self, page: &mut Page) {
        let counts = lock(&self.counts).clone().into_iter();
        let counts = counts.map(|(cause, count)| (vec![("cause", cause.into())], Some(count as f64)));
        page.metric("incidents_total", "Incidents that were worth a capture.", counts);
        page.single(
            "incidents_unsaved_total",
            "Incidents whose capture could not be kept.",
            Some(*lock(&self.failures) as f64),
        );
    }
}

fn owner() -> Option<(u32, u32)> {
    Invoker::from_sudo().map(|user| (user.uid, user.gid))
}
