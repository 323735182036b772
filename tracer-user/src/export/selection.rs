//! The functions whose latencies are exported.

use std::{collections::BTreeMap, fmt::Write};

use super::Error;
use crate::model::{CallStats, Interval, Merge, Recording};

pub(super) struct Selection<'a> {
    pub recording: &'a Recording,
    /// Totals over the run. There is at least one, and each has latencies.
    pub functions: BTreeMap<&'a str, CallStats>,
}

impl<'a> Selection<'a> {
    pub fn new(recording: &'a Recording, only: Option<&str>) -> Result<Self, Error> {
        let called = calls_by_name(&recording.total);
        if called.is_empty() {
            return Err(Error::NoCalls);
        }
        let was_called = only.is_some_and(|name| called.contains_key(name));
        let mut functions: BTreeMap<_, _> = called.into_iter().filter(|(_, stats)| stats.latency.count() > 0).collect();
        if functions.is_empty() {
            return Err(Error::NoLatencies("any function".into()));
        }
        match only {
            None => {}
            Some(only) if functions.contains_key(only) => functions.retain(|name, _| *name == only),
            Some(only) if was_called => return Err(Error::NoLatencies(tag(only))),
            Some(only) => {
                let present = functions.into_keys().map(tag).collect();
                return Err(Error::UnknownFunction { name: tag(only), present });
            }
        }
        Ok(Self { recording, functions })
    }
}

/// Over all processes.
pub(super) fn calls_by_name(interval: &Interval) -> BTreeMap<&str, CallStats> {
    let mut functions = BTreeMap::<&str, CallStats>::new();
    for ((_, function), stats) in &interval.calls {
        functions.entry(&function.name).or_default().absorb(stats);
    }
    functions
}

/// A name as one word without commas. Percent-encoding keeps different names apart, and leaves CUDA's as they are.
pub(super) fn tag(name: &str) -> String {
    let mut tag = String::from(if name.is_empty() { "%" } else { "" });
    for byte in name.bytes() {
        if byte.is_ascii_graphic() && !b",%".contains(&byte) {
            tag.push(byte.into());
        } else {
            write!(tag, "%{byte:02X}").expect("a string takes any text");
        }
    }
    tag
}
