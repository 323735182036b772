//! Kernels and copies.

use super::{
    Detail, Table, Value,
    calls::{ONLY_ALLOCATIONS, made_by},
    key_of, stack_key,
};
use crate::{
    report::{Copies, GpuRow, Graph, Kernel, Transfer, bandwidth_text, or_unknown},
    text::{bytes, count, counted, duration},
    tui::{
        style::{DIM, MAGENTA, PLAIN},
        view::View,
    },
};

/// Streams that a kernel's facts name.
const MAX_STREAMS: usize = 16;

pub static KERNELS: Table<Kernel> = Table {
    caption: "by shape",
    rows: |view| &view.report.kernels,
    why_empty: |view| match view.report.run.no_launches {
        true => "Unknown: launches were not probed (--no-launches).".into(),
        false => "No launch.".into(),
    },
    columns: &[
        ("kernel", 0, |kernel| Value::text(kernel.short_name())),
        ("launches", 1, |kernel| Value::Count(Some(kernel.count))),
        ("failed", 2, |kernel| Value::Trouble(kernel.failed)),
        ("grid", 3, |kernel| extent(kernel.grid, &kernel.shape_text()[0])),
        ("block", 4, |kernel| extent(kernel.block, &kernel.shape_text()[1])),
        ("dynamic shared", 7, |kernel| Value::Bytes(kernel.dynamic_shared_bytes)),
        ("registers", 6, |kernel| Value::Count(kernel.registers.map(u64::from))),
        ("occupancy", 5, |kernel| Value::Percent(kernel.occupancy.as_ref().map(|occupancy| occupancy.percent))),
        ("replayed", 8, |kernel| if kernel.replayed == 0 { Value::Blank } else { Value::Count(Some(kernel.replayed)) }),
        ("GPU time", 2, |kernel| kernel.gpu_timed.map_or(Value::Blank, |_| Value::Time(kernel.gpu_total_ns))),
    ],
    main: "launches",
    key: |kernel| key_of((&kernel.name, kernel.grid, kernel.block, kernel.dynamic_shared_bytes)),
    depth: None,
    stack: |kernel| kernel.stack.as_deref(),
    detail: kernel,
};

fn kernel(kernel: &Kernel, view: &View) -> Detail {
    let [grid, block] = kernel.shape_text();
    let sizes = [kernel.dynamic_shared_bytes, kernel.static_shared_bytes, kernel.stack_bytes, kernel.local_bytes];
    let [dynamic, fixed, stack, local] = sizes.map(|size| or_unknown(size, bytes));
    let resources = kernel.registers.map(|registers| {
        let architecture = or_unknown(kernel.architecture.clone(), |name| name);
        format!("{architecture}: {registers} registers, static shared {fixed}, stack {stack}, local {local}")
    });
    let limit = kernel.occupancy.map(|occupancy| format!(", limited by {}", occupancy.limited_by.name()));
    let streams = kernel.streams.iter().take(MAX_STREAMS);
    let streams: Vec<_> =
        streams.map(|it| format!("{} × {}", count(it.count), or_unknown(it.stream.clone(), |name| name))).collect();
    let more = if kernel.streams.len() > MAX_STREAMS { ", …" } else { "" };
    let detail = Detail::new("Kernel")
        .fact(kernel.name_text())
        .fact(format!("launches {}, grid {grid}, block {block}, dynamic shared {dynamic}", count(kernel.count)))
        .facts(resources, PLAIN)
        .fact(format!("occupancy {}{}", kernel.occupancy_text(), limit.unwrap_or_default()))
        .facts(kernel.resources_note.as_deref().map(String::from), DIM)
        .facts([format!("by stream: {}{more}", streams.join(", "))], DIM)
        .stack(kernel.stack.as_ref(), None, "First launched at");
    let timed = view.report.gpu_timing.iter().flat_map(|timing| &timing.work);
    let timed = timed
        .filter(|work| (Some(&work.name), work.grid, work.block) == (kernel.name.as_ref(), kernel.grid, kernel.block));
    let detail = detail.stacks(
        timed,
        |work| (work.stack.as_ref(), work.pid),
        |work| format!("{} × launched at", count(work.count)),
    );
    if !detail.traces.is_empty() {
        return detail;
    }
    let mut detail = made_by(detail, view, |name| name.contains("Launch"));
    detail.traces.iter_mut().for_each(|trace| trace.caption.insert_str(0, "Of any kernel: "));
    detail
}

pub static GRAPHS: Table<Graph> = Table {
    caption: "all replays together",
    rows: |view| &view.report.graphs,
    why_empty: |_| "No graph was launched.".into(),
    columns: &[
        ("graph", 0, |graph| Value::text(graph_name(graph))),
        ("pid", 5, |graph| Value::id(graph.pid.map(|pid| pid.0))),
        ("replays", 1, |graph| Value::Count(Some(graph.replays))),
        ("failed", 2, |graph| Value::Trouble(graph.failed)),
        ("unknown replays", 2, |graph| Value::Trouble(Some(graph.unknown_replays))),
        ("kernels", 3, |graph| Value::Count(graph.kernels)),
        ("copies", 4, |graph| Value::Count(graph.copies)),
        ("memsets", 6, |graph| Value::Count(graph.memsets)),
        ("allocs", 7, |graph| Value::Count(graph.allocs)),
    ],
    main: "replays",
    key: |graph| key_of((graph.pid, graph.graph)),
    depth: None,
    stack: |_| None,
    detail: |graph, view| {
        let [copied, set] = [graph.copy_bytes, graph.memset_bytes].map(|size| or_unknown(size, bytes));
        let detail = Detail::new(graph_name(graph))
            .fact(format!("{}, known to have copied {copied} and set {set}", counted(graph.replays, "replay")))
            .facts(
                (graph.unknown_replays > 0).then(|| format!("Not all is known: {}.", graph.unknown_text())),
                MAGENTA,
            );
        let mut detail = made_by(detail, view, |name| name.ends_with("GraphLaunch"));
        detail.traces.iter_mut().for_each(|trace| trace.caption.insert_str(0, "Of any graph: "));
        detail
    },
};

fn graph_name(graph: &Graph) -> String {
    graph.graph.map_or("later graphs".into(), |number| format!("graph {number}"))
}

fn extent<'a>(extent: Option<[u32; 3]>, text: &str) -> Value<'a> {
    Value::worded(extent.map(|extent| extent.map(f64::from).iter().product()), text.to_owned())
}

pub static COPIES: Table<Transfer> = Table {
    caption: "host time",
    rows: |view| &view.report.transfers,
    why_empty: |_| "No copy that is known to have succeeded.".into(),
    columns: &[
        ("kind", 0, |copies| Value::text(copies.kind_text())),
        ("count", 2, |copies| Value::Count(Some(copies.count))),
        ("bytes", 1, |copies| Value::worded(copies.bytes.map(|bytes| bytes as f64), copies.bytes_text())),
        ("total", 4, |copies| Value::Time(copies.total_ns)),
        ("bandwidth", 3, |copies| rate(copies.bytes_per_second)),
    ],
    main: "bytes",
    key: |copies| key_of(copies.kind_text()),
    depth: None,
    stack: |copies| copies.stack.as_deref(),
    detail: |copies, _| {
        Detail::new(copies.kind_text())
            .fact(format!("{} in {}", copies.bytes_text(), counted(copies.count, "transfer")))
            .stack(copies.stack.as_ref(), None, "The stack that made most of them")
            .or_else(ONLY_ALLOCATIONS)
    },
};

pub static DIRECTIONS: Table<Copies> = Table {
    caption: "all copies",
    rows: |view| &view.report.copies,
    why_empty: |_| "No copy.".into(),
    columns: &[
        ("direction", 0, |copies| Value::text(copies.direction.name())),
        ("count", 3, |copies| Value::Count(Some(copies.count))),
        ("failed", 2, |copies| Value::Trouble(copies.failed)),
        ("bytes", 1, |copies| Value::worded(copies.bytes.map(|bytes| bytes as f64), copies.bytes_text())),
        ("bandwidth", 4, |copies| rate(copies.bytes_per_second)),
    ],
    main: "bytes",
    key: |copies| key_of(copies.direction.name()),
    depth: None,
    stack: |_| None,
    detail: |copies, view| {
        let kinds = view.report.transfers.iter().filter(|kind| kind.direction == copies.direction);
        Detail::new(format!("{} copies", copies.direction.name()))
            .fact(format!("{} in {}", copies.bytes_text(), counted(copies.count, "transfer")))
            .stacks(kinds, |kind| (kind.stack.as_ref(), None), |kind| format!("Most of {}", kind.kind_text()))
            .or_else(ONLY_ALLOCATIONS)
    },
};

fn rate<'a>(bytes_per_second: Option<f64>) -> Value<'a> {
    Value::worded(bytes_per_second, bandwidth_text(bytes_per_second))
}

pub static GPU_TIME: Table<GpuRow> = Table {
    caption: "from CUPTI",
    rows: |view| view.report.gpu_timing.as_ref().map_or(&[], |timing| &timing.work),
    why_empty: |_| "GPU time needs run --gpu-timing.".into(),
    columns: &[
        ("work", 0, |work| Value::text(&work.name)),
        ("device", 8, |work| Value::id(work.device)),
        ("count", 2, |work| Value::Count(Some(work.count))),
        ("GPU time", 1, |work| Value::Time(work.total_ns)),
        ("GPU mean", 3, |work| Value::Time(work.mean_ns)),
        ("GPU max", 7, |work| Value::Time(work.max_ns)),
        ("GPU bandwidth", 4, |work| work.bytes.map_or(Value::Blank, |_| rate(work.bytes_per_second))),
        ("queue delay", 5, |work| Value::Time(work.queue_delay_ns)),
        ("submit delay", 6, |work| Value::Time(work.submit_delay_ns)),
    ],
    main: "GPU time",
    key: |work| {
        key_of((
            &work.name,
            work.pid,
            work.device,
            work.grid,
            work.block,
            &work.launched_by,
            stack_key(work.stack.as_ref()),
        ))
    },
    depth: None,
    stack: |work| work.stack.as_deref(),
    detail: |work, _| {
        let [total, delay] = [work.total_ns, work.start_delay_ns].map(|ns| or_unknown(ns, duration));
        Detail::new("On the GPU")
            .fact(&work.name)
            .fact(format!("{} of {} were timed, and took {total}", count(work.timed), count(work.count)))
            .facts(work.launched_by.iter().map(|call| format!("from {call} to the start: {delay} on average")), DIM)
            .stack(work.stack.as_ref(), work.pid, "Launched at")
            .or_else(ONLY_ALLOCATIONS)
    },
};
