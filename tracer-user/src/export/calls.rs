//! Exports the individual calls as CSV. The caveats come first, as rows that have a `note` and nothing else.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Error, Input, latencies::tag};
use crate::{
    report::{HOST_TIME, StackCache, inert},
    target::Pid,
};

#[derive(Default, Serialize)]
struct Row<'a> {
    pid: Option<Pid>,
    thread: Option<u32>,
    name: Option<&'a str>,
    layer: Option<&'a str>,
    nested: Option<u8>,
    start_ns: Option<u64>,
    duration_ns: Option<u64>,
    status: Option<i32>,
    bytes: Option<u64>,
    place: Option<&'a str>,
    note: Option<&'a str>,
}

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let (tables, only) = (&input.recording.tables, input.choice.function.as_deref());
    let chosen = tables.functions.iter().filter(|(_, function)| only.is_none_or(|only| *function.name == *only));
    let functions: FxHashMap<_, _> =
        chosen.map(|(id, function)| (id.0, (inert(&function.name), function.layer))).collect();
    if let (Some(name), true) = (only, functions.is_empty()) {
        let present: BTreeSet<_> = tables.functions.values().map(|function| tag(&function.name)).collect();
        return Err(Error::UnknownFunction { name: tag(name), present: present.into_iter().collect() });
    }
    let mut sheet = csv::Writer::from_writer(output);
    for note in input.caveats().into_iter().chain(input.dropped_calls()).chain([HOST_TIME.into()]) {
        sheet.serialize(Row { note: Some(&inert(&note)), ..Row::default() }).map_err(io::Error::from)?;
    }
    let (mut stacks, mut places) = (StackCache::default(), FxHashMap::default());
    for call in input.calls() {
        let function = functions.get(&call.function.0);
        if only.is_some() && function.is_none() {
            continue;
        }
        let place = call.stack.and_then(|id| {
            places.entry(id).or_insert_with(|| Some(inert(&stacks.get(tables, id)?.place()?.brief()))).as_deref()
        });
        let row = Row {
            pid: input.recording.meta.processes.get(&call.process).map(|process| process.pid),
            thread: Some(call.thread),
            name: function.map(|(name, _)| name.as_str()),
            layer: function.map(|(_, layer)| layer.name()),
            nested: Some(call.nested.into()),
            start_ns: Some(call.start_ns),
            duration_ns: call.returned.map(|(ns, _)| ns),
            status: call.returned.map(|(_, status)| status),
            bytes: call.bytes,
            place,
            note: None,
        };
        sheet.serialize(row).map_err(io::Error::from)?;
    }
    Ok(sheet.flush()?)
}
