//! Reads the traced processes' counters from `/proc`.

use std::{
    collections::{BTreeSet, VecDeque},
    io,
    sync::{
        Arc, Weak,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use procfs::{Current, FromRead, LoadAverage, process::Stat};

use super::threads::{ThreadSample, Threads, number};
use crate::target::{Process, ProcessId, clock::now_ns};

/// Each process adds this to the least time between two rounds, which bounds the sampler's cost.
const PAUSE_PER_PROCESS: Duration = Duration::from_millis(15);
/// Forked workers take turns, this many in a round, so that any number of them cannot slow the rounds down.
const WORKERS_PER_ROUND: usize = 8;
/// How long the end of a run waits for the last round.
const TIMEOUT: Duration = Duration::from_secs(1);
/// The most `Vm` and `Rss` lines of a status that are kept. Linux 7 has 15.
const MAX_MEMORY_LINES: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum ProcEvent {
    Sample(ProcessId, ProcSample),
    /// The machine's one-minute load average, in hundredths.
    Load(u64),
    /// The process has exited. From this time on, its PID may name another.
    Gone(ProcessId, u64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProcSample {
    /// Each `Vm` and `Rss` line of its status, in bytes.
    pub memory: Vec<(Arc<str>, u64)>,
    pub threads: u64,
    /// What it has used since its previous sample, if there was one.
    pub spent: Option<Spent>,
    /// What its threads have done since they were last read, which is not at every sample.
    pub by_thread: Option<ThreadSample>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Spent {
    /// The time that the other members cover.
    pub elapsed_ns: u64,
    pub user_ns: u64,
    pub system_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
}

impl Spent {
    fn since(self, earlier: Self) -> Self {
        Self {
            elapsed_ns: self.elapsed_ns.saturating_sub(earlier.elapsed_ns),
            user_ns: self.user_ns.saturating_sub(earlier.user_ns),
            system_ns: self.system_ns.saturating_sub(earlier.system_ns),
            minor_faults: self.minor_faults.saturating_sub(earlier.minor_faults),
            major_faults: self.major_faults.saturating_sub(earlier.major_faults),
        }
    }
}

/// Dropping it stops the sampling.
pub struct ProcSampler {
    known: BTreeSet<ProcessId>,
    added: Sender<Watched>,
    events: Receiver<(u64, ProcEvent)>,
}

impl ProcSampler {
    pub fn start(period: Duration) -> io::Result<Self> {
        let ((added, arrivals), (out, events)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().name("proc".into()).spawn(move || poll(period, &arrivals, &out))?;
        Ok(Self { known: BTreeSet::new(), added, events })
    }

    /// Samples the process from now on, unless it already does. It does not keep the process open.
    pub fn add(&mut self, id: ProcessId, process: &Arc<Process>) {
        if self.known.insert(id) {
            let _ = self.added.send(Watched::new(id, process, false));
        }
    }

    /// Samples a new worker from now on. Its id may have been that of earlier workers.
    pub(crate) fn add_worker(&mut self, id: ProcessId, process: &Arc<Process>) {
        let _ = self.added.send(Watched::new(id, process, true));
    }

    /// Returns the events that have come since the last call.
    pub fn events(&self) -> impl Iterator<Item = ProcEvent> {
        self.timed_events().map(|(_, event)| event)
    }

    /// Returns the same events, each with the time at which it was read.
    pub(crate) fn timed_events(&self) -> impl Iterator<Item = (u64, ProcEvent)> {
        self.events.try_iter()
    }

    /// Stops the sampling. Returns the remaining events, with one last sample of each process.
    pub fn finish(self) -> impl Iterator<Item = ProcEvent> {
        drop(self.added);
        let events = self.events;
        std::iter::from_fn(move || events.recv_timeout(TIMEOUT).ok()).map(|(_, event)| event)
    }
}

fn poll(period: Duration, arrivals: &Receiver<Watched>, out: &Sender<(u64, ProcEvent)>) {
    let (mut all, mut round, mut ends) = (Vec::<Watched>::new(), Instant::now(), false);
    let mut workers = VecDeque::new();
    while !ends {
        let pause = period.max(PAUSE_PER_PROCESS.saturating_mul(all.len() as u32));
        match arrivals.recv_timeout(pause.saturating_sub(round.elapsed())) {
            Ok(mut new) => {
                match new.report(false, out) {
                    true if new.is_worker => workers.push_back(new),
                    true => all.push(new),
                    false => {}
                }
                if round.elapsed() < pause {
                    continue;
                }
            }
            Err(error) => ends = error == RecvTimeoutError::Disconnected,
        }
        round = Instant::now();
        all.retain_mut(|watched| watched.report(ends, out));
        take_turns(&mut workers, ends, out);
        if let Ok(load) = LoadAverage::current() {
            let _ = out.send((now_ns(), ProcEvent::Load((load.one * 100.0).round() as u64)));
        }
    }
}

/// Samples the workers that have waited longest, or in the last round all of them.
fn take_turns(workers: &mut VecDeque<Watched>, is_last: bool, out: &Sender<(u64, ProcEvent)>) {
    workers.retain(|worker| worker.process.strong_count() != 0);
    for _ in 0..workers.len().min(if is_last { usize::MAX } else { WORKERS_PER_ROUND }) {
        if let Some(mut worker) = workers.pop_front()
            && worker.report(is_last, out)
        {
            workers.push_back(worker);
        }
    }
}

struct Watched {
    id: ProcessId,
    is_worker: bool,
    process: Weak<Process>,
    /// Its totals at the previous sample.
    spent: Option<Spent>,
    threads: Threads,
}

impl Watched {
    fn new(id: ProcessId, process: &Arc<Process>, is_worker: bool) -> Self {
        Self { id, is_worker, process: Arc::downgrade(process), spent: None, threads: Threads::default() }
    }

    /// Sends a sample of the process. Returns false once it has exited.
    fn report(&mut self, is_last: bool, out: &Sender<(u64, ProcEvent)>) -> bool {
        let process = self.process.upgrade();
        // A zombie still has its final times.
        if let Some(sample) = process.as_deref().and_then(|process| self.sample(process, is_last)) {
            let _ = out.send((now_ns(), ProcEvent::Sample(self.id, sample)));
        }
        let lives = process.is_some_and(|process| !process.has_exited());
        if !lives {
            let _ = out.send((now_ns(), ProcEvent::Gone(self.id, now_ns())));
        }
        lives
    }

    fn sample(&mut self, process: &Process, is_last: bool) -> Option<ProcSample> {
        let stat = Stat::from_read(process.proc_text("stat")?.as_bytes()).ok()?;
        let ns = |ticks: u64| ticks.saturating_mul(1_000_000_000 / procfs::ticks_per_second().max(1));
        let now = Spent {
            elapsed_ns: now_ns(),
            user_ns: ns(stat.utime),
            system_ns: ns(stat.stime),
            minor_faults: stat.minflt,
            major_faults: stat.majflt,
        };
        let threads = stat.num_threads.try_into().ok()?;
        Some(ProcSample {
            memory: memory_lines(&process.proc_text("status").unwrap_or_default()),
            threads,
            spent: self.spent.replace(now).map(|earlier| now.since(earlier)),
            by_thread: self.threads.sample(process, threads, now.elapsed_ns, is_last),
        })
    }
}

fn memory_lines(status: &str) -> Vec<(Arc<str>, u64)> {
    let lines = status.lines().filter(|line| line.starts_with("Vm") || line.starts_with("Rss"));
    let lines = lines.filter_map(|line| {
        let (name, value) = line.split_once(':')?;
        Some((name.into(), number(value.strip_suffix("kB")?)?.checked_mul(1024)?))
    });
    lines.take(MAX_MEMORY_LINES).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_process_that_is_added_late_is_sampled_until_it_has_gone() {
        let mut sampler = ProcSampler::start(Duration::from_millis(1)).unwrap();
        let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let (id, process) = (ProcessId(3), Arc::new(Process::open(crate::target::Pid(child.id())).unwrap()));
        assert!(matches!(sampler.events.recv(), Ok((_, ProcEvent::Load(_)))));
        sampler.add(id, &process);
        let has_spent = |(_, event)| matches!(event, ProcEvent::Sample(of, it) if of == id && it.spent.is_some());
        assert!(sampler.events.iter().take(1000).any(has_spent));
        child.wait().unwrap();
        assert_eq!(sampler.finish().filter(|event| matches!(event, ProcEvent::Gone(of, _) if *of == id)).count(), 1);
    }

    #[test]
    fn many_workers_take_turns() {
        let (process, (out, events)) = (Arc::new(Process::myself().unwrap()), mpsc::channel());
        let all = 0..2 * WORKERS_PER_ROUND as u16;
        let mut workers = all.clone().map(|id| Watched::new(ProcessId(id), &process, true)).collect();
        let mut sampled = Vec::new();
        for round in 1..=2 {
            take_turns(&mut workers, false, &out);
            sampled.extend(events.try_iter().filter_map(|(_, event)| match event {
                ProcEvent::Sample(id, _) => Some(id.0),
                _ => None,
            }));
            assert_eq!(sampled.len(), round * WORKERS_PER_ROUND);
        }
        assert!(sampled.into_iter().eq(all));
        drop(process);
        take_turns(&mut workers, false, &out);
        assert!(workers.is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_memory_line_is_read_and_no_other(
            lines in prop::collection::vec((0..4usize, any::<u32>()), 0..MAX_MEMORY_LINES)
        ) {
            let names = ["VmRSS", "RssFile", "HugetlbPages", "Name:\tVmSize"];
            let status: String = lines.iter().map(|(name, kib)| format!("{}:\t{kib:8} kB\n", names[*name])).collect();
            let wanted = lines.iter().filter(|(name, _)| *name < 2);
            let expected: Vec<_> = wanted.map(|(name, kib)| (Arc::from(names[*name]), u64::from(*kib) * 1024)).collect();
            prop_assert_eq!(memory_lines(&status), expected);
        }
    }
}
