//! The tables of kernels, their resources, those without a name, and graphs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use serde_json::json;

use crate::{
    model::Merge,
    report::{
        Graph, Kernel, Report, UNKNOWN, or_unknown,
        tables::{column::*, *},
    },
    text::{self, counted},
    topics::calls::tables::made_by,
};

/// A view that has room for this many kernels has room for one shape of each.
const KERNELS_PER_SHAPE: usize = 8;
/// The streams that a kernel's detail names.
const STREAMS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Level {
    /// A kernel that was launched in one shape only.
    Whole,
    /// The total of a kernel's shapes, whose rows follow.
    Total,
    Shape,
}

#[derive(Clone)]
pub struct KernelRow {
    kernel: Kernel,
    level: Level,
    shapes: usize,
}

impl KernelRow {
    fn all(report: &Report) -> Vec<Self> {
        let shapes = |rows: &[usize]| rows.iter().filter_map(|row| report.kernels.get(*row)).collect::<Vec<_>>();
        report
            .kernel_totals
            .iter()
            .flat_map(|total| Self::of_shapes(&shapes(&total.rows), total.error_percent))
            .collect()
    }

    fn of_shapes(shapes: &[&Kernel], error_percent: Option<f64>) -> Vec<Self> {
        let row = |kernel: &Kernel, level| Self { kernel: kernel.clone(), level, shapes: shapes.len() };
        let [first, others @ ..] = shapes else { return Vec::new() };
        if others.is_empty() {
            return vec![row(first, Level::Whole)];
        }
        let mut total = row(first, Level::Total);
        total.kernel.error_percent = error_percent;
        for other in others {
            let sum = &mut total.kernel;
            sum.count.absorb(&other.count);
            sum.replayed.absorb(&other.replayed);
            sum.failed.absorb(&other.failed);
            sum.gpu_total_ns.absorb(&other.gpu_total_ns);
            sum.gpu_timed.absorb(&other.gpu_timed);
        }
        [total].into_iter().chain(shapes.iter().map(|shape| row(shape, Level::Shape))).collect()
    }

    /// A total has no shape, nor anything that depends on one.
    fn of_shape<'a>(&self, value: impl Into<Value<'a>>) -> Value<'a> {
        value.into().only_if(self.level != Level::Total)
    }
}

fn extent<'a>(kernel: &Kernel, which: usize) -> Value<'a> {
    let size = [kernel.grid, kernel.block][which].map(|extent| extent.map(f64::from).iter().product());
    Value::spelled(kernel.shape_text()[which].clone(), size)
}

/// Such as `4x8x1`, for CSV.
pub fn extent_cell(extent: Option<[u32; 3]>) -> Option<String> {
    extent.map(|[x, y, z]| format!("{x}x{y}x{z}"))
}

pub static KERNELS: Table<KernelRow> = Table {
    about: About {
        key: "kernels",
        title: "Kernels",
        tab: Tab::Kernels,
        needs_every_site: true,
        presence: |report, medium| Presence::always_if(medium == Medium::Ui || report.run.no_launches),
        why_empty: |report| {
            if report.run.no_launches { "Unknown: launches were not probed (--no-launches)." } else { "No launch." }
                .into()
        },
        notes: notes_on_resources,
        omitted: "more shapes or kernels",
        text_rows: 40,
        ..About::DEFAULT
    },
    rows: |report| KernelRow::all(report).into(),
    columns: &[
        (code("kernel", NAME), |row| match row.level {
            Level::Shape => Value::toned(format!("<<<{}>>>", row.kernel.shape_text().join(", ")), Tone::Dim),
            _ => row.kernel.short_name().into(),
        }),
        (count("launches", 1).main(), |row| row.kernel.count.into()),
        (error(), |row| Value::error(row.kernel.error_percent)),
        (
            count("in graphs", 8).means("How many of the launches were made by replays of graphs.").unless_zero(),
            |row| row.kernel.replayed.into(),
        ),
        (trouble("failed", 2), |row| row.kernel.failed.into()),
        (count("grid", 3), |row| match row.level {
            Level::Total => Value::toned(counted(row.shapes as u64, "shape"), Tone::Dim),
            _ => extent(&row.kernel, 0),
        }),
        (count("block", 4), |row| row.of_shape(extent(&row.kernel, 1))),
        (bytes("shared", 7), |row| row.of_shape(row.kernel.dynamic_shared_bytes)),
        (percent("occupancy", 5), |row| row.of_shape(row.kernel.occupancy.map(|it| it.percent))),
        (time("GPU time", 2), |row| Value::from(row.kernel.gpu_total_ns).only_if(row.kernel.gpu_timed.is_some())),
        (status("stream", 9), |row| row.of_shape(row.kernel.streams_text())),
    ],
    csv: Csv::Rows(write_kernels),
    stack: |row| row.kernel.stack.as_ref(),
    depth: Some(|row| (row.level == Level::Shape).into()),
    identity: Some(|KernelRow { kernel, level, .. }| {
        // A kernel keeps its row when it gains a second shape.
        let shape = (*level == Level::Shape).then_some((kernel.grid, kernel.block, kernel.dynamic_shared_bytes));
        identity_of((&kernel.name, shape))
    }),
    detail: kernel_detail,
    related: launched_at,
    choose: |all, rows, most| {
        let (mut kernels, mut shapes) = (0, 0);
        rows.retain(|row| {
            (kernels, shapes) = if all[*row].level == Level::Shape { (kernels, shapes + 1) } else { (kernels + 1, 0) };
            kernels <= most && shapes <= most / KERNELS_PER_SHAPE
        });
        rows.truncate(4 * most);
    },
    ..Table::DEFAULT
};

fn kernel_detail(detail: Detail, KernelRow { kernel, level, .. }: &KernelRow) -> Detail {
    let [fixed, stack, local] =
        [kernel.static_shared_bytes, kernel.stack_bytes, kernel.local_bytes].map(|size| or_unknown(size, text::bytes));
    let resources = kernel.registers.map(|registers| {
        let architecture = kernel.architecture.as_deref().unwrap_or(UNKNOWN);
        format!("{architecture}: {registers} registers, static shared {fixed}, stack {stack}, local {local}")
    });
    let limit = kernel
        .occupancy
        .map(|it| format!("occupancy {}, limited by {}", kernel.occupancy_text(), it.limited_by.name()));
    let streams = kernel.streams.iter().take(STREAMS);
    let streams = streams.map(|it| format!("{} × {}", text::count(it.count), it.stream.as_deref().unwrap_or(UNKNOWN)));
    let more = if kernel.streams.len() > STREAMS { ", …" } else { "" };
    let streams = format!("by stream: {}{more}", streams.collect::<Vec<_>>().join(", "));
    Detail { title: "Kernel".into(), ..detail }
        .fact(kernel.name_text())
        .facts(resources, Tone::Plain)
        .facts(limit.into_iter().chain([streams]).filter(|_| *level != Level::Total), Tone::Plain)
        .facts(kernel.resources_note.as_deref().map(String::from), Tone::Dim)
        .stack(kernel.stack.as_ref(), None, "First launched at")
}

fn launched_at(detail: Detail, KernelRow { kernel, level, .. }: &KernelRow, report: &Report) -> Detail {
    let timed = report.gpu_timing.iter().flat_map(|timing| &timing.work).filter(|work| {
        let has_shape = *level == Level::Total || (work.grid, work.block) == (kernel.grid, kernel.block);
        Some(&work.name) == kernel.name.as_ref() && has_shape
    });
    let caption = |count| format!("{} × launched at", text::count(count));
    match detail.stacks(timed, |work| (work.stack.as_ref(), work.pid), |work| caption(work.count)) {
        detail if detail.traces.is_empty() => {
            made_by(detail, report, |name| name.contains("Launch")).hedged("Of any kernel: ")
        }
        detail => detail,
    }
}

fn notes_on_resources(report: &Report) -> Vec<String> {
    let mut notes = BTreeMap::<_, BTreeSet<_>>::new();
    for kernel in &report.kernels {
        kernel.resources_note.iter().for_each(|note| _ = notes.entry(note).or_default().insert(&kernel.name));
    }
    notes.into_iter().map(|(note, names)| format!("{}: {note}", counted(names.len() as u64, "kernel"))).collect()
}

fn write_kernels(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for kernel in &report.kernels {
        let streams =
            kernel.streams.iter().map(|on| format!("{}: {}", on.stream.as_deref().unwrap_or(UNKNOWN), on.count));
        let texts = json!({
            "grid": extent_cell(kernel.grid),
            "block": extent_cell(kernel.block),
            "streams": streams.collect::<Vec<_>>().join("; "),
            "occupancy_percent": kernel.occupancy.map(|occupancy| occupancy.percent),
            "limited_by": kernel.occupancy.map(|occupancy| occupancy.limited_by),
            "note": kernel.resources_note,
            "stack": stack_text(kernel.stack.as_deref()),
        });
        sheet.row("kernels", kernel, texts)?;
    }
    report.kernel_totals.iter().try_for_each(|total| sheet.row("kernel_totals", total, json!({})))?;
    let captures = Some(&report.stream_captures).filter(|captures| !captures.is_empty());
    captures.into_iter().try_for_each(|it| sheet.row("stream_captures", it.recorded, json!({"count": it.count})))
}

pub static RESOURCES: Table<Kernel> = Table {
    about: About {
        key: "kernel_resources",
        title: "Kernel resources",
        caption: "from the cubins; occupancy is theoretical, not measured",
        tab: Tab::Kernels,
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        text_rows: 40,
        ..About::DEFAULT
    },
    rows: |report| {
        let mut seen = BTreeSet::new();
        let known = report.kernels.iter().filter(|kernel| kernel.registers.is_some());
        known.filter(|it| seen.insert((&it.name, it.block, it.dynamic_shared_bytes))).cloned().collect()
    },
    columns: &[
        (code("kernel", NAME).long(), |kernel| kernel.short_name().into()),
        (label("cubin", 4), |kernel| kernel.architecture.as_deref().into()),
        (count("registers", 1), |kernel| kernel.registers.into()),
        (bytes("static shared", 3), |kernel| kernel.static_shared_bytes.into()),
        (bytes("stack", 5).means("The stack that each of the kernel's threads needs on the GPU."), |kernel| {
            kernel.stack_bytes.into()
        }),
        (bytes("local", 5), |kernel| kernel.local_bytes.into()),
        (count("block", 2), |kernel| extent(kernel, 1)),
        (percent("occupancy", 1), |kernel| {
            Value::spelled(kernel.occupancy_text(), kernel.occupancy.map(|it| it.percent))
        }),
        (status("limit", 2), |kernel| kernel.occupancy.map(|occupancy| occupancy.limited_by.name()).into()),
    ],
    csv: Csv::None,
    ..Table::DEFAULT
};

/// HTML and the UI have these stacks in the details of [`KERNELS`].
pub static UNNAMED: Table<Kernel> = Table {
    about: About {
        key: "unnamed_kernels",
        title: "Kernels without a name",
        caption: "where each was first seen launched",
        tab: Tab::Kernels,
        presence: |_, medium| Presence::only_if(medium == Medium::Text),
        layout: Layout::Paragraphs,
        text_rows: 10,
        opened_rows: 10,
        ..About::DEFAULT
    },
    rows: |report| {
        let mut seen = BTreeSet::new();
        report.kernels.iter().filter(|it| it.stack.is_some() && seen.insert(&it.name)).cloned().collect()
    },
    columns: &[(code("kernel", NAME), |kernel| kernel.name_text().into())],
    csv: Csv::None,
    stack: |kernel| kernel.stack.as_ref(),
    ..Table::DEFAULT
};

pub static GRAPHS: Table<Graph> = Table {
    about: About {
        key: "graphs",
        title: "Graphs",
        caption: "all replays together",
        tab: Tab::Kernels,
        needs_every_site: true,
        presence: |report, _| Presence::always_if(!report.stream_captures.is_empty()),
        why_empty: |_| "No graph was launched.".into(),
        notes: notes_on_graphs,
        ..About::DEFAULT
    },
    rows: |report| (&report.graphs).into(),
    columns: &[
        (label("graph", NAME), |graph| graph.graph.map_or("later graphs".into(), |it| format!("graph {it}")).into()),
        (pid(5), |graph| graph.pid.into()),
        (count("replays", 1).main(), |graph| graph.replays.into()),
        (trouble("failed", 2), |graph| graph.failed.into()),
        (trouble("unknown replays", 2), |graph| graph.unknown_replays.into()),
        (count("kernels", 3), |graph| at_least(graph, graph.kernels, text::count)),
        (count("copies", 4), |graph| at_least(graph, graph.copies, text::count)),
        (bytes("copied", 8), |graph| at_least(graph, graph.copy_bytes, text::bytes)),
        (count("memsets", 6), |graph| at_least(graph, graph.memsets, text::count)),
        (bytes("set", 10).means("The bytes that the memsets of all replays wrote."), |graph| {
            at_least(graph, graph.memset_bytes, text::bytes)
        }),
        (count("allocs", 7), |graph| at_least(graph, graph.allocs, text::count)),
        (count("frees", 9), |graph| at_least(graph, graph.frees, text::count)),
    ],
    csv: Csv::Members(|graph| members(graph, json!({"note": graph.unknown_text()}))),
    detail: |detail, graph| {
        let unknown = (graph.unknown_replays > 0).then(|| format!("Not all is known: {}.", graph.unknown_text()));
        detail.facts(unknown, Tone::Warning)
    },
    related: |detail, _, report| made_by(detail, report, |name| name.ends_with("GraphLaunch")).hedged("Of any graph: "),
    ..Table::DEFAULT
};

fn at_least<'a>(graph: &Graph, total: Option<u64>, show: fn(u64) -> String) -> Value<'a> {
    let sign = if graph.unknown_replays == 0 { "" } else { "≥" };
    Value::spelled(or_unknown(total, |total| format!("{sign}{}", show(total))), total.map(|total| total as f64))
}

fn notes_on_graphs(Report { stream_captures: captures, .. }: &Report) -> Vec<String> {
    let nodes = &captures.recorded;
    vec![format!(
        "The tables of kernels, copies and memory include this work. {} seen. Recorded by capture or added as nodes, \
         and not run then: {}, {}, {}, {} and {}.",
        counted(captures.count, "stream capture"),
        nodes.kernels.map_or("an unknown number of kernels".into(), |kernels| counted(kernels, "kernel")),
        counted(nodes.copies, "transfer"),
        counted(nodes.memsets, "memset"),
        counted(nodes.allocs, "allocation"),
        counted(nodes.frees, "free"),
    )]
}
