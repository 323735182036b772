//! The page of handles.

use super::*;
use crate::probes::api::HandleKind;

#[test]
fn leaked_handles_have_a_finding_and_the_last_page_of_memory() {
    let mut ui =
        Ui::new(with_handles(HandleKind::Stream, &["app|serve|/src/app.c|9"], &[300; 8], |_, _| {})).sized(120, 40);
    assert_shows(&ui.after(""), &["has not destroyed 300 streams"]);
    assert_shows(&ui.after(&"3".repeat(7)), &["serve (app.c:9)", "stream", "300", "leaking, steady"]);
}
