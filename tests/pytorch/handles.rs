//! PyTorch's streams and events.

use anyhow::Result;
use gputrace_testkit::{torch, workloads};
use serde_json::json;

use crate::harness::{self, assert_fields, rows};
use crate::support::{gate, is_at, messages, suppressing};

const SCRIPT: &str = "torch_handles.py";

#[test]
fn kept_events_are_found_at_their_line_and_the_pools_are_no_leak() -> Result<()> {
    // The interpreter destroys the events as it exits.
    let trace = harness::run(&torch::script(SCRIPT)?, &[])?;
    let line = json!(workloads::source_line(SCRIPT, "# keeps the event")?);
    let handles = rows(&trace.report["handles"]);
    let leaking: Vec<_> = handles.iter().filter(|row| row["leaking"] == true).collect();
    let [row] = leaking[..] else { panic!("{:#?}", messages(&trace.report)) };
    assert_fields(row, &json!({"kind": "event", "count": trace.totals["kept"], "trend": "growing"}));
    assert!(is_at(&row["place"], SCRIPT, &line), "{}", row["place"]);
    assert!(handles.iter().any(|row| row["kind"] == "stream"), "the pools are listed");
    assert!(rows(&trace.report["calls"]).iter().all(|call| call["errors"] == 0), "{}", trace.report["calls"]);

    assert_eq!(gate(&trace, &["--fail-on-growth", "1GiB"])?, Some(3));
    let rule = suppressing(&trace, SCRIPT, &line)?;
    assert_eq!(gate(&trace, &[&rule, "--fail-on-growth", "1GiB", "--fail-on-leak", "1GiB"])?, Some(0));
    Ok(())
}
