//! Starts `gputrace attach --all`, and passes on the signals that it obeys.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

use super::{arguments::Trace, live, node_arguments::Node};
use crate::{
    node::{self, Options, Request},
    probes::{self, LinkKind, Links, TableSize, Tracer, support},
    session::{Session, Supervisor},
    sys::{fork::OneThread, limits},
    target,
};

/// How often NVML and `/proc` are sampled, unless `--sample-interval` says.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

pub fn attach_all(one_thread: OneThread, node: &Node, mut trace: Trace) -> Result<()> {
    support::require_platform()?;
    live::start_holder(one_thread)?;
    trace.sampled = !node.exact;
    if trace.sampled {
        trace.expect_few_events(TableSize::Full);
    }
    trace.sample_interval.get_or_insert(SAMPLE_INTERVAL);
    let settings = trace.settings(trace.suppress.load()?);
    target::require_tracing_rights()?;
    limits::raise_open_files();
    let requests = listen_for_signals()?;
    let (mut tracer, mut ring) = Tracer::load(settings.probes)?;
    if trace.sampled && tracer.programs.link_kind() != LinkKind::Multi {
        return Err(anyhow!("sampling needs uprobe_multi links, which came with Linux 6.6. Give --exact"));
    }
    let cost = probes::calibrate(&mut tracer, &mut ring, &mut Links::default());
    let probe_cost = cost.context("cannot measure what a probe costs. `gputrace doctor` may say why")?;
    drop((tracer, ring));
    let (is_sampled, folder) = (trace.sampled, trace.output.clone().unwrap_or("gputrace-incidents".into()));
    let configure = Arc::new(move |session: &mut Session| live::configure(&trace, session));
    let supervisor = Supervisor { settings, probe_cost, hang_after: node.hang_after, configure };
    node::trace(Options { supervisor, is_sampled, folder, quota_bytes: node.quota }, &requests)
}

fn listen_for_signals() -> Result<mpsc::Receiver<Request>> {
    let (runtime, (send, requests)) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, mpsc::channel());
    for (name, mut signal) in runtime.block_on(async { live::stop_signals() })? {
        let send = send.clone();
        runtime.spawn(async move {
            signal.recv().await;
            let _ = send.send(Request::Stop(format!("gputrace received {name}")));
        });
    }
    let mut saves = runtime.block_on(async { signal(SignalKind::user_defined1()) })?;
    let pass_on = async move { while saves.recv().await.is_some() && send.send(Request::Save).is_ok() {} };
    thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(pass_on))?;
    Ok(requests)
}
