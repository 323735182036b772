//! A thread that makes some queries to one device, once a period.
//!
//! A thread for each query would cost more in wake-ups than the queries do. So queries share a worker, and one gets a
//! worker of its own only when it proves slow or gets stuck.

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::{Duration, Instant},
};

use super::{
    GpuEvent, GpuSample,
    query::Query,
    source::{Message, Sink, Source, spawn},
};
use crate::{mutex::lock, target::clock::now_ns};

/// A query that takes this much longer than it should, [`SLOW_ROUNDS`] times in a row, gets a worker of its own.
const SLOW: Duration = Duration::from_millis(10);
const SLOW_ROUNDS: u8 = 3;

/// What all workers have in common.
#[derive(Clone)]
pub(super) struct Context {
    pub source: Arc<dyn Source>,
    pub out: Sender<Message>,
    /// Samples go straight to this sink, so that they do not wake the supervisor. A stuck worker does not keep it
    /// alive.
    pub send: Weak<Sink>,
    /// Every sample sets this, which tells the supervisor that NVML still answers.
    pub heard: Arc<AtomicBool>,
    /// Rounds begin whole periods after this, so that all devices are read at the same moments.
    pub epoch: Instant,
    pub period: Duration,
}

impl Context {
    /// Sends the answers that a worker holds, if it has any.
    fn deliver(&self, state: &Mutex<State>) {
        let sample = lock(state).take_sample();
        if let Some((sample, send)) = sample.zip(self.send.upgrade()) {
            self.heard.store(true, Relaxed);
            send(GpuEvent::Sample(sample));
        }
    }
}

/// Dropping it ends the thread, once its query returns.
pub(super) struct Worker {
    pub gpu: u32,
    state: Arc<Mutex<State>>,
    _alive: Sender<Infallible>,
}

struct State {
    /// The worker's queries, each with the number of rounds in a row in which it was slow.
    queries: Vec<(Query, u8)>,
    /// The query that has yet to return, and how many checks have found it so.
    asking: Option<(Query, u32)>,
    /// The round's answers so far.
    sample: GpuSample,
}

impl State {
    fn take_sample(&mut self) -> Option<GpuSample> {
        let empty = GpuSample { gpu: self.sample.gpu, ..GpuSample::default() };
        let sample = std::mem::replace(&mut self.sample, empty);
        (!sample.values.is_empty() || sample.processes.is_some()).then_some(sample)
    }
}

impl Worker {
    pub fn start(context: &Context, gpu: u32, queries: &[Query]) -> Result<Self, String> {
        let queries = queries.iter().map(|query| (*query, 0)).collect();
        let sample = GpuSample { gpu, ..GpuSample::default() };
        let state = Arc::new(Mutex::new(State { queries, asking: None, sample }));
        let (context, shared, (alive, stop)) = (context.clone(), state.clone(), mpsc::channel());
        spawn(&format!("nvml-{gpu}"), move || drive(&context, gpu, &shared, &stop))?;
        Ok(Self { gpu, state, _alive: alive })
    }

    /// Returns the query that the worker is in, and how many checks in a row, this one included, have found it there.
    pub fn check(&self) -> Option<(Query, u32)> {
        let mut state = lock(&self.state);
        let (query, checks) = state.asking.as_mut()?;
        *checks = checks.saturating_add(1);
        Some((*query, *checks))
    }

    /// Leaves the worker only the query `stuck`. Sends the answers that it was holding, and returns its other queries.
    pub fn give_up_all_but(&self, context: &Context, stuck: Query) -> Vec<Query> {
        context.deliver(&self.state);
        lock(&self.state).queries.extract_if(.., |(query, _)| *query != stuck).map(|(query, _)| query).collect()
    }
}

fn drive(context: &Context, gpu: u32, state: &Mutex<State>, stop: &Receiver<Infallible>) {
    let mut answer = GpuSample::default();
    loop {
        let round = lock(state).queries.clone();
        for (query, _) in round {
            if !query.measures_for().is_zero() {
                context.deliver(state);
            }
            ask(context, gpu, query, state, &mut answer);
        }
        context.deliver(state);
        let late = Duration::from_nanos((context.epoch.elapsed().as_nanos() % context.period.as_nanos().max(1)) as u64);
        if stop.recv_timeout(context.period.saturating_sub(late)) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

fn ask(context: &Context, gpu: u32, query: Query, state: &Mutex<State>, answer: &mut GpuSample) {
    {
        let mut state = lock(state);
        if !state.queries.iter().any(|(own, _)| *own == query) {
            return;
        }
        state.asking = Some((query, 0));
    }
    let started = Instant::now();
    context.source.ask(gpu, query, answer);
    let was_slow = started.elapsed() >= query.measures_for() + SLOW;

    let State { queries, asking, sample } = &mut *lock(state);
    (*asking, sample.time_ns) = (None, now_ns());
    sample.values.append(&mut answer.values);
    sample.processes = answer.processes.take().or(sample.processes.take());
    let Some(at) = queries.iter().position(|(own, _)| *own == query).filter(|_| queries.len() > 1) else { return };
    queries[at].1 = if was_slow { queries[at].1 + 1 } else { 0 };
    if queries[at].1 == SLOW_ROUNDS {
        queries.remove(at);
        let _ = context.out.send(Message::Slow(gpu, query));
    }
}
