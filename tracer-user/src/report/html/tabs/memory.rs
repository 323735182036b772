//! Who holds memory, who held it at the peak, and who churns it.

use super::tensors;
use crate::{
    probes::api::Space,
    report::{
        Bucket, Diagnosis, Leak, Measure, Origin, Stack, Subject, Suppressed, Usage,
        html::{charts::Width, page::Page, table::TableBuilder},
        json_name,
    },
    text,
};

pub fn fill(page: &mut Page<'_>) {
    let report = page.report;
    let released = report.leaks.iter().any(|leak| leak.released_by.is_some());
    let measures = [Measure::Outstanding, Measure::Unfreed, Measure::Peak, Measure::Allocated];
    page.flames(&measures.into_iter().filter(|measure| released || *measure != Measure::Unfreed).collect::<Vec<_>>());
    tensors::lines(page, usize::MAX);
    tensors::chart(page);
    tensors::allocators(page);
    chart(page);
    leaks(page, "Never freed", usize::MAX);
    page.table("Reachability", if report.scans.is_empty() { &[] } else { &report.leak_summary[..] })
        .text("space", |total| total.space.name().into())
        .text("class", |total| total.class.words().into())
        .bytes("bytes", |total| total.bytes)
        .bar()
        .count("blocks", |total| total.blocks)
        .add();
    page.list("Scans", report.scans.iter().map(|scan| scan.text()));
    page.table("Suppressed", &report.suppressed)
        .text("rule", |row| row.rule.clone())
        .text("source", |row| row.source.clone().unwrap_or("built in".into()))
        .text("space", |row| row.space.name().into())
        .bytes("bytes", |row| row.bytes)
        .count("blocks", |row| row.blocks)
        .note(Suppressed::advice(&report.suppressed).unwrap_or_default())
        .add();
    let ledgers = page.table("By process, space and device", &report.ledgers).pid(|ledger| ledger.pid);
    let ledgers = ledgers.text("space", |ledger| ledger.space.name().into()).maybe("device", |ledger| {
        if ledger.space.is_host() { Some("host".into()) } else { ledger.device.map(|device| device.to_string()) }
    });
    usage(ledgers, |ledger| ledger.usage).add();
    holdings(page);
    super::handles::table(page);
    origin(page.table("Held at the peak", &report.peak_rows()), |row| &row.origin)
        .bytes("bytes", |row| row.bytes)
        .bar()
        .count("blocks", |row| row.blocks)
        .percent("of the peak", |row| Some(100.0 * row.bytes as f64 / row.space_peak_bytes.max(1) as f64))
        .add();
    origin(page.table("Allocated over the run", &report.churn_rows()), |row| &row.origin)
        .bytes("allocated", |row| row.bytes_allocated)
        .bar()
        .count("allocs", |row| row.allocs)
        .count("frees", |row| row.frees)
        .count("repeats", |row| row.repeats)
        .details(|row| {
            let spreads =
                [spread("Sizes", &row.sizes, text::bytes), spread("Lifetimes", &row.lifetimes_ns, text::duration)];
            spreads.into_iter().flatten().chain(row.repeats_text())
        })
        .add();
}

pub fn chart(page: &mut Page<'_>) {
    let note = "A line is what was outstanding at the end of each interval, and its shade the highest within it.";
    page.chart("Memory over time", Width::Full, note, |series| {
        matches!(series.subject, Subject::Memory(_)) || series.metric == "process_memory_bytes"
    });
}

pub fn failures(page: &mut Page<'_>) {
    let report = page.report;
    page.table("Out of memory", &report.out_of_memory)
        .code("from", |row| super::calls::place(row.failures.stack.as_deref()))
        .code("function", |row| row.failures.name.to_string())
        .pid(|row| row.failures.pid)
        .count("times", |row| row.failures.count)
        .time("last at", |row| row.failures.last_ns)
        .bytes("asked for", |row| row.requested_bytes)
        .bytes("held then", |row| row.diagnosis.as_ref().map_or(row.live_bytes, |it| it.allocated_bytes))
        .maybe("cause", |row| Some(json_name(&row.diagnosis.as_ref()?.cause)))
        .optional()
        .code("culprit", |row| row.diagnosis.as_ref().and_then(Diagnosis::culprit_text).unwrap_or_default())
        .optional()
        .details(|row| {
            let holders =
                row.holders.iter().map(|it| format!("{} held {}.", it.origin.place_text(), text::bytes(it.bytes)));
            [row.headline()]
                .into_iter()
                .chain(row.diagnosis.as_ref().map(Diagnosis::text))
                .chain(holders)
                .collect::<Vec<_>>()
        })
        .stack(|row| row.failures.stack.as_deref())
        .add();
    page.table("Bad frees", &report.bad_frees)
        .code("from", |row| super::calls::place(row.failures.stack.as_deref()))
        .text("what", |row| row.headline())
        .count("times", |row| row.failures.count)
        .details(|row| {
            let allocated = row.block.as_ref().map(|block| format!("Allocated at {}.", block.place_text()));
            let freed =
                row.first_free_stack.as_deref().map(|it| format!("First freed at {}.", super::calls::place(Some(it))));
            [row.headline()].into_iter().chain(allocated).chain(freed)
        })
        .stack(|row| row.failures.stack.as_deref())
        .add();
}

fn holdings(page: &mut Page<'_>) {
    let report = page.report;
    let pools = page.table("Stream-ordered pools", &report.pools).text("origin", |pool| json_name(&pool.origin));
    let pools =
        pools.pid(|pool| pool.pid).text("space", |pool| pool.space.name().into()).id("device", |pool| pool.device);
    usage(pools, |pool| pool.usage).bytes("release threshold", |pool| pool.release_threshold).add();
    page.table("Virtual and shared memory", &report.virtual_memory)
        .pid(|row| row.pid)
        .bytes("reserved", |row| row.totals.reserved_bytes)
        .bytes("mapped", |row| row.totals.mapped_bytes)
        .count("mappings", |row| row.totals.mappings)
        .bytes("kept by mapping", |row| row.totals.kept_by_mapping_bytes)
        .count("exports", |row| row.totals.exports)
        .count("imports", |row| row.totals.imports)
        .count("open imports", |row| row.totals.open_imports)
        .add();
}

/// At most `most` rows. Tensors have a table of their own.
pub fn leaks(page: &mut Page<'_>, title: &str, most: usize) {
    let why = page.report.why_no_leaks();
    let leaks: Vec<_> = page.report.leak_rows().iter().filter(|leak| leak.space != Space::Tensor).take(most).collect();
    page.table(title, &leaks)
        .code("site", |leak| leak.place_text())
        .pid(|leak| leak.pid)
        .text("space", |leak| leak.space.name().into())
        .bytes("bytes", |leak| leak.bytes)
        .bar()
        .count("blocks", |leak| leak.blocks)
        .text("class", |leak| if leak.class.is_verdict() { leak.class_text() } else { String::new() })
        .optional()
        .trend(|leak| (leak.status_text(), leak.bytes_per_second))
        .maybe("owner", |leak| leak.owner.clone())
        .time("age", |leak| leak.age_ns)
        .details(|leak| {
            [leak.verdict_text(), Some(leak.origin_text()), leak.owner_text(), Some(leak.site_text())]
                .into_iter()
                .flatten()
        })
        .stacks(|leak| stacks(leak))
        .add_or(why);
}

/// The stacks that a row opens into, each with what it holds.
pub fn stacks(row: &Leak) -> Vec<(String, &Stack)> {
    let caption = |site: &Leak| {
        format!("{} in {}: {}", text::bytes(site.bytes), text::counted(site.blocks, "block"), site.trend_text())
    };
    row.sites().filter_map(|site| Some((caption(site), site.stack.as_deref()?))).collect()
}

pub fn origin<'p, 'a, T>(table: TableBuilder<'p, 'a, T>, origin: fn(&T) -> &Origin) -> TableBuilder<'p, 'a, T> {
    table
        .code("site", |row| origin(row).place_text())
        .pid(|row| origin(row).pid)
        .text("space", |row| origin(row).space.name().into())
        .code("allocator", |row| origin(row).allocator.to_string())
        .stack(|row| origin(row).stack.as_deref())
}

fn usage<'p, 'a, T>(table: TableBuilder<'p, 'a, T>, usage: fn(&T) -> Usage) -> TableBuilder<'p, 'a, T> {
    table
        .bytes("live", |row| usage(row).live_bytes)
        .bar()
        .count("blocks", |row| usage(row).live_blocks)
        .bytes("peak", |row| usage(row).peak_bytes)
        .count("allocs", |row| usage(row).allocs)
        .bytes("allocated", |row| usage(row).bytes_allocated)
        .count("frees", |row| usage(row).frees)
        .bytes("freed", |row| usage(row).bytes_freed)
        .bytes("released", |row| usage(row).released_bytes)
        .optional()
}

/// Such as `Sizes: 3 of 512 B to <1.0 KiB; 1 of 1.0 KiB to <2.0 KiB`.
pub fn spread(what: &str, buckets: &[Bucket], show: fn(u64) -> String) -> Option<String> {
    let parts = buckets.iter().map(|bucket| format!("{} of {}", text::count(bucket.count), bucket.range_text(show)));
    (!buckets.is_empty()).then(|| format!("{what}: {}", parts.collect::<Vec<_>>().join("; ")))
}
