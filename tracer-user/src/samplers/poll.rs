//! Polls GPUs although any call may hang. [`Worker`] threads make the queries, and a supervising thread, which makes
//! none, notices when one is stuck.
//!
//! No thread is ever joined. Each ends when it finds its channel closed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::Ordering::Relaxed,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::{Duration, Instant},
};

use super::{
    Gpu, GpuEvent,
    query::Query,
    source::{Message, Sink, Source, spawn},
    worker::{Context, Worker},
};

/// How often the supervisor checks the workers within one timeout. Time is counted in checks, because gputrace itself
/// can be suspended.
const CHECKS: u32 = 25;
/// Once this many checks have found a worker in one query, its other queries move to a new worker.
const STUCK_CHECKS: u32 = 2;
/// Once this many checks have found a worker in one query, the user is told.
const STALLED_CHECKS: u32 = 10;

const PERSISTENCE: &str = "`sudo nvidia-smi -pm 1`";

/// Dropping it stops the sampling, without waiting. An event that is already on its way may still be sent.
#[must_use = "sampling stops when this is dropped"]
pub struct Sampler(Sender<Message>);

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Stop);
    }
}

pub(super) fn start<S: Source>(
    open: impl FnOnce() -> Result<S, String> + Send + 'static,
    period: Duration,
    timeout: Duration,
    send: impl Fn(GpuEvent) + Send + Sync + 'static,
) -> Sampler {
    let (sender, messages) = mpsc::channel();
    let send = Arc::new(send);
    let supervisor = Supervisor { sender: sender.clone(), messages, period, timeout, send: send.clone() };
    let supervise = move || {
        if let Err(reason) = supervisor.run(open) {
            (supervisor.send)(GpuEvent::Absent(reason));
        }
    };
    if let Err(reason) = spawn("nvml", supervise) {
        send(GpuEvent::Absent(reason));
    }
    Sampler(sender)
}

/// What is known of the devices so far.
#[derive(Default)]
struct Devices {
    /// The devices by index. One that has not been identified yet has only its index.
    gpus: BTreeMap<u32, Gpu>,
    unreached: BTreeSet<u32>,
    unidentified: usize,
    /// Why the latest device that was left out refused.
    refusal: Option<String>,
}

impl Devices {
    fn identified(&mut self, index: u32, answer: Result<Gpu, String>) {
        self.unidentified -= 1;
        self.unreached.remove(&index);
        match answer {
            Ok(gpu) => drop(self.gpus.insert(index, gpu)),
            Err(reason) => {
                self.gpus.remove(&index);
                self.refusal = Some(reason);
            }
        }
    }

    /// Returns the event that lists the devices, or why there are none.
    fn list(&mut self) -> Result<GpuEvent, String> {
        if self.gpus.is_empty() {
            let none = || "NVML finds no GPU; check `nvidia-smi -L`, and in Docker pass --gpus all".into();
            return Err(self.refusal.take().unwrap_or_else(none));
        }
        Ok(GpuEvent::Devices(self.gpus.values().cloned().collect()))
    }
}

struct Supervisor {
    sender: Sender<Message>,
    messages: Receiver<Message>,
    period: Duration,
    timeout: Duration,
    send: Arc<Sink>,
}

impl Supervisor {
    /// Opens the source and samples it. Returns when it is stopped, or with the reason why there will be no samples.
    fn run<S: Source>(&self, open: impl FnOnce() -> Result<S, String> + Send + 'static) -> Result<(), String> {
        let sender = self.sender.clone();
        spawn("nvml-init", move || drop(sender.send(Message::Opened(open().map(|source| Arc::new(source) as _)))))?;
        let Some(source) = self.await_start()? else { return Ok(()) };
        let mut devices = Devices::default();
        for index in 0..source.devices() {
            devices.gpus.insert(index, Gpu { index, ..Gpu::default() });
            devices.unreached.insert(index);
            devices.unidentified += 1;
            let (source, sender) = (source.clone(), self.sender.clone());
            spawn("nvml-init", move || {
                let reached = source.reach(index).map(|()| drop(sender.send(Message::Reached(index))));
                drop(sender.send(Message::Identified(index, reached.and_then(|()| source.identify(index)))));
            })?;
        }
        // The list waits a moment for the names. A device that is slower than that is listed again when it answers.
        let deadline = Instant::now() + self.timeout / 5;
        while devices.unidentified > 0
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            match self.messages.recv_timeout(left) {
                Ok(Message::Reached(index)) => drop(devices.unreached.remove(&index)),
                Ok(Message::Identified(index, answer)) => devices.identified(index, answer),
                Ok(_) => return Ok(()),
                Err(_) => break,
            }
        }
        (self.send)(devices.list()?);
        let (out, send) = (self.sender.clone(), Arc::downgrade(&self.send));
        let context = Context { source, out, send, heard: Arc::default(), epoch: Instant::now(), period: self.period };
        self.supervise(&context, devices)
    }

    /// Waits for the source to open, and reports if that takes longer than the timeout. Returns `None` if it was
    /// stopped first.
    fn await_start(&self) -> Result<Option<Arc<dyn Source>>, String> {
        let timeout = self.timeout;
        let in_time = self.messages.recv_timeout(timeout).ok();
        let is_late = in_time.is_none();
        if is_late {
            (self.send)(GpuEvent::Absent(format!(
                "NVML did not start within {timeout:?}; check that `nvidia-smi` answers, and if it is slow, run \
                 {PERSISTENCE}"
            )));
        }
        let Some(Message::Opened(source)) = in_time.or_else(|| self.messages.recv().ok()) else { return Ok(None) };
        if is_late && source.is_ok() {
            (self.send)(GpuEvent::Stalled(format!(
                "NVML took over {timeout:?} to start, so the first GPU samples are missing. {PERSISTENCE} makes it quick."
            )));
        }
        source.map(Some)
    }

    fn start_workers(&self, context: &Context, gpu: u32, workers: &mut Vec<Worker>) -> Result<(), String> {
        // A query that would take much of the period starts on a worker of its own.
        let (shared, apart): (Vec<_>, Vec<_>) =
            Query::ALL.into_iter().partition(|query| 4 * query.measures_for() <= self.period);
        for queries in apart.chunks(1).chain([&shared[..]]) {
            workers.push(Worker::start(context, gpu, queries)?);
        }
        Ok(())
    }

    /// Samples each device from when it is reached until it is stopped, and says so the first time that all fall silent.
    fn supervise(&self, context: &Context, mut devices: Devices) -> Result<(), String> {
        let mut workers = Vec::new();
        for gpu in devices.gpus.keys().filter(|gpu| !devices.unreached.contains(gpu)) {
            self.start_workers(context, *gpu, &mut workers)?;
        }
        let pause = self.timeout / CHECKS;
        let (mut next_check, mut silence, mut reported) = (Instant::now() + pause, Duration::ZERO, false);
        let mut checks = 0u32;
        loop {
            match self.messages.recv_timeout(next_check.saturating_duration_since(Instant::now())) {
                Ok(Message::Slow(gpu, query)) => workers.push(Worker::start(context, gpu, &[query])?),
                Ok(Message::Reached(gpu)) => {
                    devices.unreached.remove(&gpu);
                    self.start_workers(context, gpu, &mut workers)?;
                }
                Ok(Message::Identified(gpu, answer)) => {
                    devices.identified(gpu, answer);
                    (self.send)(devices.list()?);
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Ok(Message::Opened(_)) | Err(RecvTimeoutError::Timeout) => {}
            }
            if Instant::now() < next_check {
                continue;
            }
            self.check(context, &mut workers)?;
            checks = checks.saturating_add(1);
            for gpu in devices.unreached.iter().filter(|_| checks == CHECKS) {
                (self.send)(GpuEvent::Stalled(format!(
                    "NVML took over {:?} to open GPU {gpu}, whose samples are missing until it answers. {PERSISTENCE} \
                     makes it quick.",
                    self.timeout
                )));
            }
            next_check = Instant::now() + pause;
            silence = if context.heard.swap(false, Relaxed) { Duration::ZERO } else { silence.saturating_add(pause) };
            if silence > self.period.saturating_add(self.timeout) && !std::mem::replace(&mut reported, true) {
                (self.send)(GpuEvent::Absent(format!(
                    "NVML gave no answer for over {:?}, so GPU samples are missing; see what `nvidia-smi` and `dmesg` say",
                    self.timeout
                )));
            }
        }
    }

    /// Moves the queries that wait behind a stuck one to a new worker. A device never has more workers than there are
    /// queries.
    fn check(&self, context: &Context, workers: &mut Vec<Worker>) -> Result<(), String> {
        for at in 0..workers.len() {
            let gpu = workers[at].gpu;
            match workers[at].check() {
                Some((query, STUCK_CHECKS)) => {
                    let others = workers[at].give_up_all_but(context, query);
                    if !others.is_empty() {
                        workers.push(Worker::start(context, gpu, &others)?);
                    }
                }
                Some((query, STALLED_CHECKS)) => (self.send)(GpuEvent::Stalled(format!(
                    "NVML stalled when asked for the {} of GPU {gpu}, so samples of that are missing.",
                    query.subject()
                ))),
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Barrier, thread};

    use super::*;
    use crate::samplers::{GpuSample, Metric};

    #[derive(Clone, Copy)]
    enum Device {
        Works,
        Refuses,
        HangsAtOnce,
        /// It is reached once the test lets it.
        IsCold(&'static Barrier),
        HangsWhenSampled,
        HangsOn(Query),
        IsSlowOn(Query),
    }

    fn hang() -> ! {
        loop {
            thread::park();
        }
    }

    impl Source for Vec<Device> {
        fn devices(&self) -> u32 {
            self.len() as u32
        }

        fn reach(&self, index: u32) -> Result<(), String> {
            match self[index as usize] {
                Device::Refuses => return Err("refused".into()),
                Device::IsCold(warm) => drop(warm.wait()),
                _ => {}
            }
            Ok(())
        }

        fn identify(&self, index: u32) -> Result<Gpu, String> {
            match self[index as usize] {
                Device::HangsAtOnce => hang(),
                _ => Ok(Gpu { index, name: Some("GPU".into()), ..Gpu::default() }),
            }
        }

        fn ask(&self, gpu: u32, query: Query, sample: &mut GpuSample) {
            match self[gpu as usize] {
                Device::HangsWhenSampled => hang(),
                Device::HangsOn(this) if this == query => hang(),
                Device::IsSlowOn(this) if this == query => thread::sleep(Duration::from_millis(15)),
                _ => {}
            }
            sample.values.push((Metric::PowerWatts, f64::from(query as u8)));
        }
    }

    fn answers(sample: &GpuSample, query: Query) -> bool {
        sample.values.iter().any(|(_, value)| *value == f64::from(query as u8))
    }

    fn samples(events: &Receiver<GpuEvent>) -> impl Iterator<Item = GpuSample> {
        events.iter().filter_map(|event| if let GpuEvent::Sample(sample) = event { Some(sample) } else { None })
    }

    fn watch(open: impl FnOnce() -> Vec<Device> + Send + 'static) -> (Sampler, Receiver<GpuEvent>) {
        let (sender, events) = mpsc::channel();
        let (period, timeout) = (Duration::from_millis(5), Duration::from_secs(1));
        (start(|| Ok(open()), period, timeout, move |event| drop(sender.send(event))), events)
    }

    #[test]
    fn hanging_devices_hold_up_neither_the_others_nor_the_end() {
        let (sampler, events) =
            watch(|| vec![Device::HangsAtOnce, Device::HangsWhenSampled, Device::Refuses, Device::Works]);
        let Ok(GpuEvent::Devices(gpus)) = events.recv() else { panic!("the devices come first") };
        assert_eq!(gpus.iter().map(|gpu| gpu.index).collect::<Vec<_>>(), [0, 1, 3]);
        assert!(samples(&events).take(100).all(|sample| sample.gpu == 0 || sample.gpu == 3));
        assert!(samples(&events).any(|sample| sample.gpu == 3));
        drop(sampler);
        assert!(samples(&events).all(|sample| sample.gpu != 1));
    }

    #[test]
    fn a_hanging_query_is_named_and_the_others_go_on() {
        let (_sampler, events) = watch(|| vec![Device::HangsOn(Query::Power)]);
        let stalled = events.iter().find(|event| matches!(event, GpuEvent::Stalled(_)));
        assert!(matches!(stalled, Some(GpuEvent::Stalled(text)) if text.contains("power of GPU 0")));
        for query in Query::ALL.into_iter().filter(|query| *query != Query::Power) {
            assert!(samples(&events).take(10_000).any(|sample| answers(&sample, query)), "{query:?}");
        }
    }

    #[test]
    fn a_slow_query_gets_a_worker_of_its_own() {
        let (_sampler, events) = watch(|| vec![Device::IsSlowOn(Query::Energy)]);
        let mut slow = samples(&events).filter(|sample| answers(sample, Query::Energy)).take(50);
        assert!(slow.any(|sample| sample.values.len() == 1));
        assert!(samples(&events).take(10_000).any(|sample| answers(&sample, Query::Processes)));
    }

    #[test]
    fn at_a_long_period_one_thread_serves_a_device_and_no_answer_waits_for_pcie() {
        let (sender, events) = mpsc::channel();
        let send = move |event| drop(sender.send((thread::current().id(), event)));
        let _sampler = start(|| Ok(vec![Device::Works]), Duration::from_millis(200), Duration::from_secs(60), send);
        let mut sizes = events.iter().filter_map(|(thread, event)| match event {
            GpuEvent::Sample(sample) => Some((thread, sample.values.len())),
            _ => None,
        });
        let (first, second) = (sizes.next().unwrap(), sizes.next().unwrap());
        assert_eq!((first.1, second), (Query::ALL.len() - 1, (first.0, 1)));
    }

    #[test]
    fn a_failure_to_start_is_the_only_event() {
        let cases: [(fn() -> _, _); 3] =
            [(|| hang(), "did not start"), (Vec::new, "no GPU"), (|| vec![Device::Refuses], "refused")];
        for (open, expected) in cases {
            let (sampler, events) = watch(open);
            let first = events.recv();
            drop(sampler);
            let events: Vec<_> = first.into_iter().chain(events).collect();
            assert!(matches!(&events[..], [GpuEvent::Absent(reason)] if reason.contains(expected)), "{events:?}");
        }
    }

    #[test]
    fn a_late_start_is_reported_and_then_sampled() {
        static WARM: Barrier = Barrier::new(2);
        let (_sampler, events) = watch(|| {
            WARM.wait();
            vec![Device::Works]
        });
        assert!(matches!(events.recv(), Ok(GpuEvent::Absent(reason)) if reason.contains("did not start")));
        WARM.wait();
        assert!(matches!(events.recv(), Ok(GpuEvent::Stalled(text)) if text.contains("first GPU samples")));
        assert!(matches!(events.recv(), Ok(GpuEvent::Devices(gpus)) if gpus.len() == 1));
        assert!(samples(&events).next().is_some());
    }

    #[test]
    fn a_cold_device_is_named_and_sampled_once_it_answers() {
        static WARM: Barrier = Barrier::new(2);
        let (_sampler, events) = watch(|| vec![Device::Works, Device::IsCold(&WARM)]);
        assert!(matches!(events.recv(), Ok(GpuEvent::Devices(gpus)) if gpus[1].name.is_none()));
        let stalled = events.iter().find(|event| matches!(event, GpuEvent::Stalled(text) if text.contains("GPU 1")));
        assert!(matches!(stalled, Some(GpuEvent::Stalled(text)) if text.contains("to open")));
        WARM.wait();
        assert!(events.iter().any(|event| matches!(event, GpuEvent::Devices(gpus) if gpus[1].name.is_some())));
        assert!(samples(&events).any(|sample| sample.gpu == 1));
    }

    #[test]
    fn silence_after_the_start_is_reported() {
        let (_sampler, events) = watch(|| vec![Device::HangsWhenSampled]);
        let absent = events.iter().find(|event| matches!(event, GpuEvent::Absent(_)));
        assert!(matches!(absent, Some(GpuEvent::Absent(reason)) if reason.contains("no answer")));
    }
}
