//! Runs one trace, from the attach to the saved capture. The session connects the stages, and ends an interval every
//! 500 ms.

mod capture_writer;
mod communicators;
mod dumps;
mod incidents;
mod marks;
mod pace;
mod scans;
mod sources;
mod supervised;
mod windows;

use std::{
    fmt::Display,
    io::{self, Write},
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::sync::mpsc;

use self::{
    capture_writer::CaptureWriter,
    communicators::Communicators,
    dumps::Dumps,
    pace::Pacing,
    scans::{ScanKind, Scans},
    sources::{Nvml, Sources},
    supervised::Supervision,
    windows::Windows,
};
pub(crate) use self::{
    incidents::Incident,
    supervised::{Remote, Status, Supervisor},
};
use crate::{
    capture::{self, Writer},
    collect::{
        self, Collector, Reader,
        event::{self, Event, Note},
        now_ns,
    },
    model::{Fold, Recording, Run},
    probes::{self, Links, ProbeCost, TableSize, Tracer},
    progress::Progress,
    report::Suppressions,
    samplers::{ProcSampler, socket::Socket},
    serve::{self, Server},
    target::{Pid, Process},
    text,
    tui::{self, Tui},
};

/// The length of an interval, and so how often the UI and the capture are brought up to date.
const TICK_NS: u64 = 500_000_000;
/// How long calls that are open at the end get to return.
const LAST_RETURNS: Duration = Duration::from_millis(20);
/// How long the end of a run waits for the symbolizer's next answer.
const NAME_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Settings {
    pub probes: probes::Options,
    pub label: Option<String>,
    /// The names given to `--region`.
    pub regions: Vec<String>,
    /// The address at which to serve metrics.
    pub listen: Option<SocketAddr>,
    pub keep_calls: Option<u64>,
    pub look: tui::Look,
    pub suppressions: Suppressions,
    pub duration: Option<Duration>,
    /// How long a scan may pause the target. It is `None` without `--scan`.
    pub scan: Option<Duration>,
    pub nvml_library: Option<PathBuf>,
    pub sample_interval: Duration,
}

/// Everything but the ring buffer that the session waits for.
enum Input {
    /// The launched command is about to exit, and is held for its last scan.
    Exiting(Pid),
    /// One of the processes that the user chose has exited.
    Exited,
    Scan,
    Mark,
    Dump,
    /// Switches between sampled and exact tracing.
    Switch,
    /// `attach --all` has found another process of the job.
    Adopt(Process),
    /// It asks for a capture of the job as it stands.
    Save,
    Stop(String),
}

/// Ends a session from another thread.
#[derive(Clone)]
pub struct Stopper(mpsc::UnboundedSender<Input>);

impl Stopper {
    /// The reason completes "the run ended because ...".
    pub fn stop(&self, reason: impl Into<String>) {
        let _ = self.0.send(Input::Stop(reason.into()));
    }
}

pub struct Session {
    settings: Settings,
    collector: Collector,
    reader: Reader,
    fold: Fold,
    /// The probes that were attached to measure a probe's cost.
    links: Links,
    /// How many of the processes that the user chose are still running.
    chosen: usize,
    /// Whether this is `run`, which ends with its command, whatever becomes of that command's children.
    launched: bool,
    scans: Scans,
    dumps: Dumps,
    pacing: Pacing,
    windows: Windows,
    communicators: Communicators,
    sources: Sources,
    listener: Option<TcpListener>,
    /// Only a job of `attach --all` has this.
    supervision: Option<Supervision>,
    send: mpsc::UnboundedSender<Input>,
    inputs: mpsc::UnboundedReceiver<Input>,
}

pub struct Finished {
    pub recording: Recording,
    pub suppressions: Suppressions,
    pub saved: Result<(), capture::Error>,
    /// The probes, which are switched off but still attached. On perf links, detaching is too slow to wait for before
    /// reporting.
    pub links: Links,
}

impl Session {
    /// Loads the programs and measures their cost. No target is probed yet.
    pub fn prepare(settings: Settings) -> Result<Self> {
        Self::prepare_sized(settings, TableSize::Full)
    }

    pub(crate) fn prepare_sized(settings: Settings, size: TableSize) -> Result<Self> {
        let listener = settings.listen.map(serve::bind).transpose()?;
        let session = Self::load(settings, size, None, mpsc::unbounded_channel())?;
        marks::listen(session.send.clone())?;
        Ok(Self { listener, ..session })
    }

    /// The cost of a probe is measured unless it is `known`.
    fn load(
        settings: Settings,
        size: TableSize,
        known: Option<ProbeCost>,
        (send, inputs): (mpsc::UnboundedSender<Input>, mpsc::UnboundedReceiver<Input>),
    ) -> Result<Self> {
        let (mut tracer, mut ring) = Tracer::load_sized(settings.probes, size)?;
        tracer.region_functions.clone_from(&settings.regions);
        let mut links = Links::default();
        let cost = known.map_or_else(|| probes::calibrate(&mut tracer, &mut ring, &mut links), Ok);
        let run = Run {
            started_unix_ns: jiff::Timestamp::now().as_nanosecond() as i64,
            label: settings.label.clone(),
            host: settings.probes.host,
            host_copies_min: settings.probes.host_copies,
            no_launches: settings.probes.no_launches,
            layers: settings.probes.layers,
            keep_calls: settings.keep_calls,
            tracer_version: env!("CARGO_PKG_VERSION").into(),
            kernel_release: probes::kernel::release(),
            links: tracer.programs.link_kind().name().into(),
            probe_cost: cost.as_ref().ok().copied(),
            ..Run::default()
        };
        let mut fold = Fold::new(run, now_ns());
        if settings.scan.is_some() {
            fold.remember_frees();
        }
        if let (Some(_), Err(error)) = (settings.probes.max_overhead, &cost) {
            anyhow::bail!("--max-overhead needs the cost of a probe, and {error:#}. Leave it out");
        }
        let budget = settings.probes.max_overhead.zip(cost.as_ref().ok().copied());
        if settings.probes.layers == probes::Layers::Runtime {
            fold.miss_driver();
        }
        if let Some(text) = settings.probes.layers.caveat() {
            fold.event(Event::Note(Note { text: text.into(), missed_calls: false }));
        }
        for text in tracer.shortcomings() {
            fold.event(Event::Note(Note { text, missed_calls: false }));
        }
        if let Err(error) = cost {
            let text = format!("The cost of a probe could not be measured, so overhead is unknown: {error:#}.");
            fold.event(Event::Note(Note { text, missed_calls: false }));
        }
        let (mut collector, reader) = (Collector::new(tracer)?, Reader::start(ring)?);
        collector.budget = budget.map(|(percent, cost)| collect::Budget::new(percent, cost));
        Ok(Self {
            sources: Sources::new(ProcSampler::start(settings.sample_interval)?),
            settings,
            collector,
            reader,
            fold,
            links,
            chosen: 0,
            launched: false,
            scans: Scans::default(),
            dumps: Dumps::default(),
            pacing: Pacing::default(),
            windows: Windows::default(),
            communicators: Communicators::default(),
            listener: None,
            supervision: None,
            send,
            inputs,
        })
    }

    /// Gives access to the switches that [`Settings`] lacks. They must be set before any process is attached.
    pub(crate) fn tracer(&mut self) -> &mut Tracer {
        self.collector.tracer()
    }

    /// Has the session take no dump but those that the user asks for.
    pub(crate) fn forgo_automatic_dumps(&mut self) {
        self.dumps.are_manual = true;
    }

    /// Has the heap traced by the helpers that connect to `socket`. Call it before any process runs.
    pub(crate) fn preload(&mut self, socket: Socket) {
        self.collector.preload(socket);
    }

    /// Has the session sample the stacks of every traced thread.
    pub(crate) fn profile(&mut self) {
        self.pacing.profiles = true;
    }

    /// Starts tracing a process, and returns once every probe is live. `held` says that none of its code has run yet.
    pub fn attach(&mut self, process: Process, held: bool) -> Result<event::Process> {
        let description = self.collector.attach(process, held, &mut |event: Event| self.fold.event(event))?;
        let description = description.clone();
        self.chosen += 1;
        self.drain_sources(now_ns());
        Ok(description)
    }

    /// Traces the children that the processes have by now, and returns how many of them have something to trace.
    pub fn attach_descendants(&mut self) -> usize {
        self.collector.attach_descendants(&mut |event: Event| self.fold.event(event));
        self.collector.processes().count() - self.chosen
    }

    /// Ends a session that could not start, without waiting for its perf links.
    pub(crate) fn abandon(mut self) {
        self.collector.stop(None);
        self.links.append(self.collector.finish(&mut |_: Event| {}));
        self.links.detach_in_background();
    }

    pub fn note(&mut self, note: Note) {
        self.fold.event(Event::Note(note));
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.listener.as_ref()?.local_addr().ok()
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.send.clone())
    }

    /// Traces until the duration is over, every process has exited, or it is stopped. It needs a tokio runtime.
    pub async fn trace(mut self, writer: Writer, show_ui: bool) -> Result<Finished> {
        let capture = CaptureWriter::start(writer)?;
        self.sources.nvml = Some(Nvml::start(&self.settings));
        self.trace_into(capture, show_ui).await
    }

    async fn trace_into(mut self, capture: CaptureWriter, show_ui: bool) -> Result<Finished> {
        capture.add(self.fold.tick(now_ns()));
        self.start_profiler();
        let serve = |listener| Server::start(listener, capture.recording(), self.settings.suppressions.clone());
        let _server = self.listener.take().map(serve).transpose().context("cannot serve metrics")?;
        self.watch_for_the_end()?;
        let (stopper, can_sample) = (self.stopper(), self.check_sampling());
        let hook = |input: fn() -> Input| {
            let send = self.send.clone();
            Box::new(move || drop(send.send(input()))) as tui::Hook
        };
        let ui = show_ui.then(|| {
            let (suppressions, look) = (self.settings.suppressions.clone(), self.settings.look);
            let (on_scan, on_mark) = (self.settings.scan.map(|_| hook(|| Input::Scan)), Some(hook(|| Input::Mark)));
            let options = tui::Options { suppressions, look, on_scan, on_mark };
            let on_switch = can_sample.map(|()| hook(|| Input::Switch)).map_err(|error| error.to_string());
            let controls = tui::Controls { on_dump: hook(|| Input::Dump), on_switch };
            Tui::start_with_controls(capture.recording(), options, controls, move || stopper.stop("the UI was closed"))
        });
        let ui = ui.transpose().context("cannot start the terminal UI. Give --no-tui to do without")?;

        let ending = self.follow(&capture, !show_ui).await;
        self.drain_nvml();
        let end_ns = now_ns();
        self.stop_profiler();
        self.collector.budget = None;
        self.scan(None, ScanKind::Last).await;
        self.collector.stop(None);
        self.stop_windows();
        drop(ui);
        tokio::time::sleep(LAST_RETURNS).await;
        self.reader.stop();
        while let Some(batch) = self.reader.next().await {
            self.fold_batch(&batch);
        }
        self.explain_open_gaps();
        self.finish_windows();
        self.poll_collector();
        self.finish_dumps();
        self.finish_incidents(&capture);

        let Self { mut collector, mut fold, mut links, sources, .. } = self;
        sources.finish(&mut fold).await;
        let sink = &mut |event: Event| fold.event(event);
        collector.poll(sink);
        if let unnamed @ 1.. = collector.await_names(NAME_TIMEOUT, sink) {
            let text =
                format!("Looking up names took too long, so {} have none.", text::counted(unnamed as u64, "place"));
            sink(Event::Note(Note { text, missed_calls: false }));
        }
        let _progress = Progress::start("saving");
        links.append(collector.finish(sink));
        capture.add(fold.finish(end_ns, ending));
        let (recording, saved) = capture.finish();
        Ok(Finished { recording, suppressions: self.settings.suppressions, saved, links })
    }

    fn watch_for_the_end(&self) -> Result<()> {
        for (_, process) in self.collector.processes().take(self.chosen) {
            let exit = collect::readable(process.exit_fd().try_clone_to_owned()?)?;
            let send = self.send.clone();
            tokio::spawn(async move {
                let _ = exit.readable().await;
                let _ = send.send(Input::Exited);
            });
        }
        if let Some(duration) = self.settings.duration {
            let stopper = self.stopper();
            tokio::spawn(async move {
                tokio::time::sleep(duration).await;
                stopper.stop("--duration was over");
            });
        }
        Ok(())
    }

    /// Folds events and serves requests until the run ends. Returns the reason why it ends.
    async fn follow(&mut self, capture: &CaptureWriter, is_headless: bool) -> String {
        // A misspelt name should not cost a whole run.
        for name in self.collector.missing_regions().filter(|_| is_headless) {
            say(format_args!("no function is named {name} so far; --region waits for a library that has one"));
        }
        let (mut next_tick_ns, mut exited_ns) = (now_ns() + TICK_NS, u64::MAX);
        self.tend_windows(0);
        let ending = loop {
            tokio::select! {
                batch = self.reader.next() => {
                    let Some(batch) = batch else { break "the reader of events failed".into() };
                    self.drain_sources(batch.until_ns);
                    self.fold_batch(&batch);
                    self.tend_windows(batch.complete_to_ns);
                    self.notice_incidents();
                    // Once the records up to the exit are in, every child that was left behind is known.
                    if batch.complete_to_ns > exited_ns && (self.launched || self.collector.busy().next().is_none()) {
                        break "the target exited".into();
                    }
                    if batch.until_ns >= next_tick_ns {
                        self.poll_collector();
                        self.tend_dumps();
                        self.tidy_pace(batch.complete_to_ns);
                        capture.failure().into_iter().for_each(|note| self.note(note));
                        self.settle_windows(batch.complete_to_ns);
                        capture.add(self.fold.tick(batch.until_ns));
                        self.report_to_supervisor(capture);
                        if self.switch_sampling() {
                            self.tend_windows(batch.complete_to_ns);
                        }
                        next_tick_ns = batch.until_ns + TICK_NS;
                    }
                }
                Some(input) = self.inputs.recv() => {
                    // A mark and a scan read batches too.
                    self.drain_nvml();
                    match input {
                        Input::Mark => self.mark(capture, is_headless).await,
                        Input::Dump => self.dumps.is_wanted = true,
                        Input::Switch => self.windows.is_switching ^= true,
                        Input::Scan => self.scan(None, ScanKind::Requested).await,
                        Input::Exiting(pid) => self.scan(Some(pid), ScanKind::Last).await,
                        Input::Exited => {
                            self.chosen -= 1;
                            if self.chosen == 0 {
                                exited_ns = now_ns();
                                self.reader.hurry();
                            }
                        }
                        Input::Adopt(process) => self.adopt(process),
                        Input::Save => self.begin_incident(Incident::Requested),
                        Input::Stop(reason) => break reason,
                    }
                }
            }
        };
        let left_running = self.collector.busy().next().filter(|_| self.launched && self.chosen == 0);
        if let Some(pid) = left_running {
            let text = format!("The command left children running, such as PID {pid}. Their later calls are not here.");
            self.note(Note { text, missed_calls: true });
        }
        ending
    }
}

/// Prints a line of gputrace's own on standard error. It is one write, so that it is not mixed with a command's output.
/// A terminal that has gone away is no reason to stop, so errors are ignored.
pub(crate) fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("gputrace: {}\n", text::printable(&message.to_string())).as_bytes());
}
