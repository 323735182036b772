//! Host memory, classes, owners, churn and Python frames.

use super::*;
use crate::{
    model::{self, Function},
    symbols::Cut,
};

#[test]
fn a_scan_splits_sites_into_classes_largest_first() {
    let report = json(&scanned());
    let rows: Vec<_> = (report["leaks"].as_array().unwrap().iter())
        .map(|leak| json!([leak["class"], leak["bytes"], leak["indirect_bytes"]]))
        .collect();
    let rest = 10_000 - 6000 - 3000;
    assert_eq!(
        Value::from(rows),
        json!([["reachable", 3000, null], ["unscanned", rest, null], ["definite", 32, 8], ["indirect", 8, null]])
    );
    assert_has(&report["leak_summary"][2], json!({"space": "heap", "class": "possible", "bytes": 0}));
    assert_has(&report["suppressed"][0], json!({"source": null, "bytes": 64, "blocks": 1}));
    assert_has(&report["findings"][0], json!({"kind": "lost_memory", "bytes_at_stake": 40}));
    assert!(report["findings"][1].is_null(), "4 KB of growth is no finding");
    assert_has(&report["scans"][0], json!({"pid": 4242, "pause_ns": 3_000_000, "failure": null}));
}

#[test]
fn churn_and_peak_cover_sites_with_nothing_live() {
    let mut recording = scanned();
    let report = json(&recording);
    assert_has(&report["peak"][0], json!({"bytes": 10_000, "blocks": 10, "space_peak_bytes": 10_000 + 32 + 8 + 64}));
    assert_has(
        &report["churn"][0],
        json!({"allocs": 10, "bytes_freed": 6000, "repeats": 5, "repeats_ns": 750, "space": "heap",
               "sizes": [{"min": 512, "max": 1023, "count": 10}]}),
    );
    add_heap_site(&mut recording, &["app|scratch"], 2, MIB).totals.freed = amount(2, 2 * MIB);
    recording.meta.run.probe_cost = None;
    assert_has(&json(&recording)["churn"][0], json!({"frees": 2, "repeats_ns": null}));
    assert!(Report::live(&recording, &mut StackCache::default()).churn.is_empty());
}

#[test]
fn the_library_that_allocated_is_the_owner() {
    let (new, once) = ("libstdc++.so.6|operator new(unsigned long)", "libc.so.6|pthread_once");
    for (frames, cut, expected) in [
        (&["libc.so.6|strdup", "app|main"][..], None, json!(["application", null])),
        (&[new, "libv.so", "libv.so|v_inner", "libv.so|v_open", "app|main"], None, json!(["libv.so", "v_open"])),
        (
            &["libcuda.so.1", once, "libcuda.so.1|cuInit", "libcublas.so.12|cublasCreate_v2"],
            None,
            json!(["libcuda", "cuInit"]),
        ),
        (&["libcupti.so.12", "app|callback", "libcupti.so.12|cuptiFlush"], None, json!(["CUPTI", null])),
        (&["app|libcudart_static_1f", "app|cudaMalloc", "app|main"], None, json!(["libcudart", "cudaMalloc"])),
        (&["libnccl.so.2|ncclInner"], Some(Cut::Lost), json!(["NCCL", null])),
        (&["libpython3.12.so.1.0", "[python]|f|/src/a.py|1"], None, json!(["application", null])),
        (&["ld-linux-x86-64.so.2"], None, json!(["ld-linux-x86-64.so.2", null])),
        (&["libc.so.6|strdup"], Some(Cut::Lost), json!([null, null])),
    ] {
        let mut recording = host();
        let stack = add_stack(&mut recording, frames, cut);
        add_site(&mut recording, Some(stack), 1, 1);
        let leak = &json(&recording)["leaks"][0];
        assert_eq!(json!([leak["owner"], leak["entry_point"]]), expected, "{frames:?}");
    }
}

#[test]
fn built_in_rules_hide_only_what_is_one_time_and_not_lost() {
    let listed = |ticks, change: fn(&mut model::Site)| {
        let mut recording = host();
        change(add_heap_site(
            &mut recording,
            &["ld-linux-x86-64.so.2", "libc.so.6|dlopen", "libcudart.so.12"],
            ticks,
            8,
        ));
        Report::new(&recording).leaks.len()
    };
    assert_eq!(listed(1, |_| ()), 0);
    assert_eq!(listed(12, |_| ()), 1, "growing");
    assert_eq!(listed(1000, |site| site.history = Default::default()), 1, "many blocks, and no trend yet");
    assert_eq!(listed(2, |site| site.classes = [(model::Class::Indirect, amount(1, 8))].into()), 2);
    assert_eq!(listed(1, |site| site.ledger.space = crate::probes::api::Space::Pinned), 1);
}

#[test]
fn a_host_copy_has_a_bandwidth_unless_the_probe_dominates() {
    let bandwidth = |ns| {
        let mut recording = waiting();
        recording.meta.run.host_copies_min = Some(4096);
        let memcpy = Function { name: "memcpy".into(), layer: Layer::Host };
        recording.total.calls.insert((PROCESS, memcpy), stats(&[ns, ns], Some(5000)));
        let report = Report::new(&recording);
        assert!(!report.is_waiting() && report.quality.notes[0].contains("inlined"));
        report.calls[0].bytes_per_second
    };
    assert_eq!([400 + 1000, 400 + 400, 300].map(bandwidth), [Some(5000.0 * 1e9 / 1000.0), None, None]);
}

#[test]
fn scanned_text_layout() {
    insta::assert_snapshot!(written(&scanned(), Format::Text));
}

#[test]
fn scanned_summary_layout() {
    insta::assert_snapshot!(summary(&scanned()));
}
