//! The findings of all topics, as a table. Text and HTML write them in a form of their own, before every table.

use serde_json::json;

use crate::report::{
    Finding,
    tables::{column::*, *},
};

pub static FINDINGS: Table<Finding> = Table {
    about: About {
        key: "findings",
        title: "Findings",
        tab: Tab::Overview,
        presence: |_, medium| if medium == Medium::Ui { Presence::Always } else { Presence::Never },
        why_empty: |_| "Nothing stands out.".into(),
        ..About::DEFAULT
    },
    rows: |report| (&report.findings).into(),
    columns: &[(status("finding", NAME), |finding| finding.message.as_str().into())],
    csv: Csv::Members(|finding| json!(finding)),
    stack: |finding| finding.stack.as_ref(),
    identity: Some(|finding| identity_of((finding.kind as u8, finding.pid, stack_identity(finding.stack.as_ref())))),
    detail: |_, finding| {
        Detail::new("Finding")
            .headline(&finding.message)
            .facts([finding.advice.clone()], Tone::Good)
            .facts([finding.evidence.clone()], Tone::Dim)
            .stack(finding.stack.as_ref(), finding.pid, "Where")
    },
    ..Table::DEFAULT
};
