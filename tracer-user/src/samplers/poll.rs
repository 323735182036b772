//! Polls a source whose every call may hang: [`Lane`]s put the queries, and one thread only watches over them.
//!
//! No thread is ever joined. Each ends when it finds its channel closed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::Ordering::Relaxed,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use super::{
    Gpu, GpuEvent, GpuSample,
    lane::{Lane, Road},
    query::Query,
};

/// Bounds the number of threads.
pub(super) const MAX_DEVICES: u32 = 256;
/// How often the lanes are looked at within the patience. Time is counted in looks, because gputrace itself can be
/// suspended.
const LOOKS: u32 = 25;
/// After this many looks at one query, its lane's other queries move on without it.
const STUCK_LOOKS: u32 = 2;
/// And after this many, it is reported.
const STALLED_LOOKS: u32 = 10;

const PERSISTENCE: &str = "`sudo nvidia-smi -pm 1`";

pub(super) type Sink = dyn Fn(GpuEvent) + Send + Sync;

pub(super) trait Source: Send + Sync + 'static {
    /// At most [`MAX_DEVICES`].
    fn devices(&self) -> u32;
    /// Makes a device ready for the other calls. Without persistence mode this initialises the GPU, which takes seconds.
    fn reach(&self, index: u32) -> Result<(), String>;
    fn identify(&self, index: u32) -> Result<Gpu, String>;
    /// Adds whatever the device answers to `sample`.
    fn ask(&self, index: u32, query: Query, sample: &mut GpuSample);
}

/// Dropping it stops the sampling, without waiting. An event that is already on its way may still be sent.
#[must_use = "sampling stops when this is dropped"]
pub struct Sampler(Sender<Message>);

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Stop);
    }
}

pub(super) enum Message {
    Opened(Result<Arc<dyn Source>, String>),
    /// The device can be queried.
    Reached(u32),
    Identified(u32, Result<Gpu, String>),
    /// A query has left its lane on this device.
    Slow(u32, Query),
    Stop,
}

pub(super) fn start<S: Source>(
    open: impl FnOnce() -> Result<S, String> + Send + 'static,
    period: Duration,
    patience: Duration,
    send: impl Fn(GpuEvent) + Send + Sync + 'static,
) -> Sampler {
    let (sender, messages) = mpsc::channel();
    let send = Arc::new(send);
    let listener = Listener { sender: sender.clone(), messages, period, patience, send: send.clone() };
    let listen = move || {
        if let Err(reason) = listener.run(open) {
            (listener.send)(GpuEvent::Absent(reason));
        }
    };
    if let Err(reason) = spawn("nvml", listen) {
        send(GpuEvent::Absent(reason));
    }
    Sampler(sender)
}

/// What is known of the devices so far.
#[derive(Default)]
struct Roster {
    /// One that has yet to say what it is has only its index.
    gpus: BTreeMap<u32, Gpu>,
    unreached: BTreeSet<u32>,
    unidentified: usize,
    /// Why the latest device that was left out refused.
    refusal: Option<String>,
}

impl Roster {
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

    /// The event that lists the devices, or why there are none.
    fn list(&mut self) -> Result<GpuEvent, String> {
        if self.gpus.is_empty() {
            let none = || "NVML finds no GPU; check `nvidia-smi -L`, and in Docker pass --gpus all".into();
            return Err(self.refusal.take().unwrap_or_else(none));
        }
        Ok(GpuEvent::Devices(self.gpus.values().cloned().collect()))
    }
}

struct Listener {
    sender: Sender<Message>,
    messages: Receiver<Message>,
    period: Duration,
    patience: Duration,
    send: Arc<Sink>,
}

impl Listener {
    /// Returns when it is stopped, or with the reason why there will be no samples.
    fn run<S: Source>(&self, open: impl FnOnce() -> Result<S, String> + Send + 'static) -> Result<(), String> {
        let sender = self.sender.clone();
        spawn("nvml-init", move || drop(sender.send(Message::Opened(open().map(|source| Arc::new(source) as _)))))?;
        let Some(source) = self.await_start()? else { return Ok(()) };
        let mut roster = Roster::default();
        for index in 0..source.devices() {
            roster.gpus.insert(index, Gpu { index, ..Gpu::default() });
            roster.unreached.insert(index);
            roster.unidentified += 1;
            let (source, sender) = (source.clone(), self.sender.clone());
            spawn("nvml-init", move || {
                let reached = source.reach(index).map(|()| drop(sender.send(Message::Reached(index))));
                drop(sender.send(Message::Identified(index, reached.and_then(|()| source.identify(index)))));
            })?;
        }
        // The list waits a moment for the names. A device that is slower than that is listed again when it answers.
        let deadline = Instant::now() + self.patience / 5;
        while roster.unidentified > 0
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            match self.messages.recv_timeout(left) {
                Ok(Message::Reached(index)) => drop(roster.unreached.remove(&index)),
                Ok(Message::Identified(index, answer)) => roster.identified(index, answer),
                Ok(_) => return Ok(()),
                Err(_) => break,
            }
        }
        (self.send)(roster.list()?);
        let (out, send) = (self.sender.clone(), Arc::downgrade(&self.send));
        let road = Road { source, out, send, heard: Arc::default(), epoch: Instant::now(), period: self.period };
        self.supervise(&road, roster)
    }

    /// Waits for as long as the source takes to open, and says so once that is long. `None` if it was stopped first.
    fn await_start(&self) -> Result<Option<Arc<dyn Source>>, String> {
        let patience = self.patience;
        let in_time = self.messages.recv_timeout(patience).ok();
        let is_late = in_time.is_none();
        if is_late {
            (self.send)(GpuEvent::Absent(format!(
                "NVML did not start within {patience:?}; check that `nvidia-smi` answers, and if it is slow, run \
                 {PERSISTENCE}"
            )));
        }
        let Some(Message::Opened(source)) = in_time.or_else(|| self.messages.recv().ok()) else { return Ok(None) };
        if is_late && source.is_ok() {
            (self.send)(GpuEvent::Stalled(format!(
                "NVML took over {patience:?} to start, so the first GPU samples are missing. {PERSISTENCE} makes it quick."
            )));
        }
        source.map(Some)
    }

    fn start_lanes(&self, road: &Road, gpu: u32, lanes: &mut Vec<Lane>) -> Result<(), String> {
        // A query that would take much of the period starts on a lane of its own.
        let (shared, apart): (Vec<_>, Vec<_>) =
            Query::ALL.into_iter().partition(|query| 4 * query.measures_for() <= self.period);
        for queries in apart.chunks(1).chain([&shared[..]]) {
            lanes.push(Lane::start(road, gpu, queries)?);
        }
        Ok(())
    }

    /// Samples each device from when it is reached until it is stopped, and says so the first time that all fall silent.
    fn supervise(&self, road: &Road, mut roster: Roster) -> Result<(), String> {
        let mut lanes = Vec::new();
        for gpu in roster.gpus.keys().filter(|gpu| !roster.unreached.contains(gpu)) {
            self.start_lanes(road, *gpu, &mut lanes)?;
        }
        let pause = self.patience / LOOKS;
        let (mut next_look, mut silence, mut reported) = (Instant::now() + pause, Duration::ZERO, false);
        let mut looks = 0u32;
        loop {
            match self.messages.recv_timeout(next_look.saturating_duration_since(Instant::now())) {
                Ok(Message::Slow(gpu, query)) => lanes.push(Lane::start(road, gpu, &[query])?),
                Ok(Message::Reached(gpu)) => {
                    roster.unreached.remove(&gpu);
                    self.start_lanes(road, gpu, &mut lanes)?;
                }
                Ok(Message::Identified(gpu, answer)) => {
                    roster.identified(gpu, answer);
                    (self.send)(roster.list()?);
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Ok(Message::Opened(_)) | Err(RecvTimeoutError::Timeout) => {}
            }
            if Instant::now() < next_look {
                continue;
            }
            self.look(road, &mut lanes)?;
            looks = looks.saturating_add(1);
            for gpu in roster.unreached.iter().filter(|_| looks == LOOKS) {
                (self.send)(GpuEvent::Stalled(format!(
                    "NVML took over {:?} to open GPU {gpu}, whose samples are missing until it answers. {PERSISTENCE} \
                     makes it quick.",
                    self.patience
                )));
            }
            next_look = Instant::now() + pause;
            silence = if road.heard.swap(false, Relaxed) { Duration::ZERO } else { silence.saturating_add(pause) };
            if silence > self.period.saturating_add(self.patience) && !std::mem::replace(&mut reported, true) {
                (self.send)(GpuEvent::Absent(format!(
                    "NVML gave no answer for over {:?}, so GPU samples are missing; see what `nvidia-smi` and `dmesg` say",
                    self.patience
                )));
            }
        }
    }

    /// Frees the queries that wait behind a stuck one. A device never has more lanes than there are queries.
    fn look(&self, road: &Road, lanes: &mut Vec<Lane>) -> Result<(), String> {
        for at in 0..lanes.len() {
            let gpu = lanes[at].gpu;
            match lanes[at].look() {
                Some((query, STUCK_LOOKS)) => {
                    let others = lanes[at].give_up_all_but(road, query);
                    if !others.is_empty() {
                        lanes.push(Lane::start(road, gpu, &others)?);
                    }
                }
                Some((query, STALLED_LOOKS)) => (self.send)(GpuEvent::Stalled(format!(
                    "NVML stalled when asked for the {} of GPU {gpu}, so samples of that are missing.",
                    query.subject()
                ))),
                _ => {}
            }
        }
        Ok(())
    }
}

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|error| format!("cannot start a thread for NVML ({error}); raise `ulimit -u`"))
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::samplers::Metric;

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
        let (period, patience) = (Duration::from_millis(5), Duration::from_secs(1));
        (start(|| Ok(open()), period, patience, move |event| drop(sender.send(event))), events)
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
    fn a_slow_query_gets_a_lane_of_its_own() {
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
