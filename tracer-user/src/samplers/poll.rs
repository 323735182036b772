//! Polls a source whose every call may hang: a thread per device, and one that only listens to them.
//!
//! No thread is ever joined. Each ends when it finds its channel closed.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use super::{Gpu, GpuEvent, GpuSample};

/// Bounds the number of threads.
const MAX_DEVICES: u32 = 256;

pub(super) trait Source: Send + Sync + 'static {
    fn devices(&self) -> u32;
    fn identify(&self, index: u32) -> Result<Gpu, String>;
    /// `None` if the device answered nothing.
    fn sample(&self, index: u32) -> Option<GpuSample>;
}

/// Dropping it stops the sampling, without waiting. An event that is already on its way may still be sent.
#[must_use = "sampling stops when this is dropped"]
pub struct Sampler(Sender<Message>);

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Stop);
    }
}

enum Message {
    Opened(Result<Arc<dyn Source>, String>),
    Identified(u32, Result<Gpu, String>),
    Sampled(GpuSample),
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

struct Listener {
    sender: Sender<Message>,
    messages: Receiver<Message>,
    period: Duration,
    patience: Duration,
    send: Arc<dyn Fn(GpuEvent) + Send + Sync>,
}

impl Listener {
    /// Returns when it is stopped, or with the reason why there will be no samples.
    fn run<S: Source>(&self, open: impl FnOnce() -> Result<S, String> + Send + 'static) -> Result<(), String> {
        let sender = self.sender.clone();
        spawn("nvml-init", move || drop(sender.send(Message::Opened(open().map(|source| Arc::new(source) as _)))))?;
        let source = match self.messages.recv_timeout(self.patience) {
            Ok(Message::Opened(source)) => source?,
            Ok(_) => return Ok(()),
            Err(_) => {
                return Err(format!(
                    "NVML did not start within {:?}; check that `nvidia-smi` answers, and if it is slow, run \
                     `sudo nvidia-smi -pm 1`",
                    self.patience
                ));
            }
        };
        let devices = source.devices().min(MAX_DEVICES);
        let mut running = Vec::new();
        for index in 0..devices {
            let (source, sender, period) = (source.clone(), self.sender.clone(), self.period);
            let (alive, stop) = mpsc::channel();
            spawn(&format!("nvml-{index}"), move || poll_device(&*source, index, period, &sender, &stop))?;
            running.push(alive);
        }
        if self.announce(devices)? {
            self.forward();
        }
        Ok(())
    }

    /// Sends the list of devices, then the samples that came meanwhile. False if it was stopped first.
    fn announce(&self, devices: u32) -> Result<bool, String> {
        let deadline = Instant::now() + self.patience / 5;
        let (mut answers, mut early) = (BTreeMap::new(), Vec::new());
        while answers.len() < devices as usize
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            match self.messages.recv_timeout(left) {
                Ok(Message::Identified(index, answer)) => drop(answers.insert(index, answer)),
                Ok(Message::Sampled(sample)) => early.push(sample),
                Ok(_) => return Ok(false),
                Err(_) => break,
            }
        }
        let (mut gpus, mut refusal) = (Vec::new(), None);
        for index in 0..devices {
            // A device that is slow to say its name may still give samples.
            match answers.remove(&index).unwrap_or(Ok(Gpu { index, uuid: None, name: None })) {
                Ok(gpu) => gpus.push(gpu),
                Err(reason) => refusal = Some(reason),
            }
        }
        if gpus.is_empty() {
            let none = || "NVML finds no GPU; check `nvidia-smi -L`, and in Docker pass --gpus all".into();
            return Err(refusal.unwrap_or_else(none));
        }
        (self.send)(GpuEvent::Devices(gpus));
        early.into_iter().for_each(|sample| (self.send)(GpuEvent::Sample(sample)));
        Ok(true)
    }

    /// Passes samples on until it is stopped, and says so the first time that all devices fall silent.
    fn forward(&self) {
        let (mut silences, mut reported) = (0u32, false);
        loop {
            // It takes two time-outs in a row, because suspending gputrace itself causes one.
            match self.messages.recv_timeout(self.period.saturating_add(self.patience / 2)) {
                Ok(Message::Sampled(sample)) => {
                    silences = 0;
                    (self.send)(GpuEvent::Sample(sample));
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => silences = silences.saturating_add(1),
            }
            if silences == 2 && !reported {
                reported = true;
                (self.send)(GpuEvent::Absent(format!(
                    "NVML gave no answer for over {:?}, so GPU samples are missing; see what `nvidia-smi` and `dmesg` say",
                    self.patience
                )));
            }
        }
    }
}

fn poll_device(source: &dyn Source, index: u32, period: Duration, out: &Sender<Message>, stop: &Receiver<Infallible>) {
    let identity = source.identify(index);
    let usable = identity.is_ok();
    if out.send(Message::Identified(index, identity)).is_err() || !usable {
        return;
    }
    loop {
        let started = Instant::now();
        if let Some(sample) = source.sample(index) {
            let _ = out.send(Message::Sampled(sample));
        }
        if stop.recv_timeout(period.saturating_sub(started.elapsed())) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|error| format!("cannot start a thread for NVML ({error}); raise `ulimit -u`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, PartialEq)]
    enum Device {
        Works,
        Refuses,
        HangsAtOnce,
        HangsWhenSampled,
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

        fn identify(&self, index: u32) -> Result<Gpu, String> {
            match self[index as usize] {
                Device::Refuses => Err("refused".into()),
                Device::HangsAtOnce => hang(),
                _ => Ok(Gpu { index, uuid: None, name: Some("GPU".into()) }),
            }
        }

        fn sample(&self, gpu: u32) -> Option<GpuSample> {
            if self[gpu as usize] == Device::HangsWhenSampled {
                hang();
            }
            Some(GpuSample { time_ns: 0, gpu, values: Vec::new(), processes: None })
        }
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
        let from_the_working_one = |event| matches!(event, GpuEvent::Sample(GpuSample { gpu: 3, .. }));
        assert!(events.iter().take(100).all(from_the_working_one));
        drop(sampler);
        assert!(events.iter().all(from_the_working_one));
    }

    #[test]
    fn a_failure_to_start_is_the_only_event() {
        let cases: [(fn() -> _, _); 3] =
            [(|| hang(), "did not start"), (Vec::new, "no GPU"), (|| vec![Device::Refuses], "refused")];
        for (open, expected) in cases {
            let (_sampler, events) = watch(open);
            let events: Vec<_> = events.iter().collect();
            assert!(matches!(&events[..], [GpuEvent::Absent(reason)] if reason.contains(expected)), "{events:?}");
        }
    }

    #[test]
    fn silence_after_the_start_is_reported() {
        let (_sampler, events) = watch(|| vec![Device::HangsWhenSampled]);
        assert!(matches!(events.iter().nth(1), Some(GpuEvent::Absent(reason)) if reason.contains("no answer")));
    }
}
