//! Turns the records of NVTX calls, `--region` functions and waits into events.

use gputrace_ebpf::{
    plan::slot::HANDLE,
    record::{self, Call, Header, kind},
    regions::{Edge, LABEL_BYTES, Label, ThreadName, Wait, message, slot},
};
use rustc_hash::FxHashMap;

use super::{
    Notes, Sink,
    event::{Event, Opener, RegionEvent, TaskEvent, ThreadId},
    tracee::Tracee,
};
use crate::{
    probes::{
        ProbePlan, Tracer,
        api::{self, Kind, RegionOp, Row},
    },
    symbols::Elf,
    target::ProcessId,
};

pub const MAIN_THREAD: &str = "main";
/// The most NVTX domains and registered strings that are remembered, over all processes.
const MAX_HANDLES: usize = 100_000;

const UNNAMED: &str = "(no name)";
const UNREAD: &str = "(name could not be read)";
/// Without a tool, NVTX gives every registered string the handle 0.
const UNREGISTERED: &str = "(registered name: needs run --nvtx)";
const FORGOTTEN: &str = "(registered name: too many to keep)";

#[derive(Default)]
pub struct Regions {
    /// The text that each thread last passed to NVTX.
    labels: FxHashMap<u32, Box<Label>>,
    domains: FxHashMap<(ProcessId, u64), String>,
    strings: FxHashMap<(ProcessId, u64), String>,
    /// The name being read. The buffer is reused, so that no event needs an allocation.
    name: String,
}

impl Regions {
    /// Takes the record of a thread's name, a label, a wait, or a region function's entry or exit. `functions` are the
    /// names given to `--region`.
    pub fn record(&mut self, header: Header, bytes: &[u8], functions: &[String], sink: &mut impl Sink) {
        let (process, thread) = (ProcessId(header.process), ThreadId(header.thread));
        let mut tell = |what: RegionEvent| sink(Event::Task(TaskEvent { process, thread, what }));
        match header.kind {
            kind::THREAD_NAME if header.flags & ThreadName::MAIN != 0 => tell(RegionEvent::Named(MAIN_THREAD)),
            kind::THREAD_NAME => {
                self.name.clear();
                push_text(&mut self.name, &record::read::<ThreadName>(bytes).name, message::ASCII);
                tell(RegionEvent::Named(&self.name));
            }
            kind::LABEL => {
                **self.labels.entry(header.thread).or_insert_with(|| Box::new(record::read(&[]))) = record::read(bytes);
            }
            kind::EDGE => {
                let Edge { time_ns: at_ns, depth, function, .. } = record::read(bytes);
                let by = Opener::Function { depth };
                let name = functions.get(function as usize).map_or(UNNAMED, String::as_str);
                tell(match header.flags {
                    Edge::ENTERED => RegionEvent::Began { at_ns, by, name },
                    Edge::RETURNED => RegionEvent::Ended { at_ns, by },
                    Edge::LEAPT => RegionEvent::Leapt { at_ns, depth },
                    Edge::GONE => RegionEvent::Gone { depth },
                    _ => RegionEvent::TooDeep,
                });
            }
            kind::WAIT => {
                let Wait { row, sleeps, total_ns, off_cpu_ns, queued_ns, .. } = record::read(bytes);
                // The clocks are read a moment outside the call.
                let off_ns = (off_cpu_ns.max(0) as u64).min(total_ns);
                let asleep_ns = if sleeps == 0 { 0 } else { off_ns.saturating_sub(queued_ns) };
                if let Some(row) = api::row(row as u16) {
                    tell(RegionEvent::Waited { row, total_ns, asleep_ns, preempted_ns: off_ns - asleep_ns });
                }
            }
            _ => {}
        }
    }

    pub fn thread_exit(&mut self, thread: u32) {
        self.labels.remove(&thread);
    }

    pub fn nvtx(&mut self, tracee: &Tracee, row: &Row, op: RegionOp, call: &Call, sink: &mut impl Sink) {
        if !call.has(Call::RETURNED) {
            return;
        }
        let [domain, handle] = [slot::DOMAIN, HANDLE].map(|slot| call.value(slot).unwrap_or(0));
        if !matches!(op, RegionOp::Pop | RegionOp::End) {
            self.read_name(tracee, row, call, domain);
        }
        // A range lies between its two calls, so that it has none of their probes' time.
        let (name, at_ns) = (self.name.as_str(), call.end_ns);
        let what = match op {
            RegionOp::Push => RegionEvent::Began { at_ns, by: Opener::Push { domain }, name },
            RegionOp::Start => RegionEvent::Began { at_ns, by: Opener::Start { id: handle }, name },
            RegionOp::Pop => RegionEvent::Ended { at_ns: call.start_ns, by: Opener::Push { domain } },
            RegionOp::End => RegionEvent::Ended { at_ns: call.start_ns, by: Opener::Start { id: handle } },
            RegionOp::Mark => RegionEvent::Marked { at_ns, name },
            RegionOp::CreateDomain | RegionOp::RegisterString => {
                let names = if op == RegionOp::CreateDomain { &mut self.domains } else { &mut self.strings };
                if handle != 0 && names.len() < MAX_HANDLES {
                    names.insert((tracee.id, handle), name.into());
                }
                return;
            }
            RegionOp::Function => return,
        };
        sink(Event::Task(TaskEvent { process: tracee.id, thread: ThreadId(call.header.thread), what }));
    }

    fn read_name(&mut self, tracee: &Tracee, row: &Row, call: &Call, domain: u64) {
        let name = &mut self.name;
        name.clear();
        if let Some(domain) = self.domains.get(&(tracee.id, domain)) {
            name.extend([domain, ":"]);
        }
        let (form, address) = match (row.fetches(slot::WIDE_TEXT), row.fetches(slot::MESSAGE_TYPE)) {
            (true, _) => (Some(message::UNICODE), call.value(slot::WIDE_TEXT)),
            (_, true) => (call.value(slot::MESSAGE_TYPE), call.value(slot::TEXT)),
            _ => (Some(message::ASCII), call.value(slot::TEXT)),
        };
        let label = self.labels.get(&call.header.thread).filter(|label| label.start_ns == call.start_ns);
        match form.zip(address) {
            None => name.push_str(UNREAD),
            Some((message::REGISTERED, handle)) => {
                let unknown = if handle != 0 && self.strings.len() == MAX_HANDLES { FORGOTTEN } else { UNREGISTERED };
                name.push_str(self.strings.get(&(tracee.id, handle)).map_or(unknown, String::as_str));
            }
            Some((form @ (message::ASCII | message::UNICODE), address @ 1..)) => match label {
                Some(label) => push_text(name, &label.text, form),
                // The probe could not read the text, as on a page that nothing has touched. Only a constant can be read
                // now, since any other string may have changed.
                None => match tracee.space.constant_at(address) {
                    Some(bytes) => push_text(name, bytes, form),
                    None => name.push_str(UNREAD),
                },
            },
            Some(_) => name.push_str(UNNAMED),
        }
    }
}

/// Reports that no traced file had a function that `--region` asked for.
pub fn note_missing(name: &str, sink: &mut impl Sink) {
    sink.note(format!(
        "No function is named {name} in the files that were traced, so it is no region. It may be inlined or stripped; \
         `nm -C` lists those that are left."
    ));
}

/// Reports the regions of a file that get no probes, and why.
pub fn note_unprobed(elf: &Elf, plan: &ProbePlan, tracer: &Tracer, entry_only: bool, sink: &mut impl Sink) {
    for (number, why) in &plan.regions.found {
        if let (Some(name), Some(why)) = (tracer.region_functions.get(usize::from(*number)), why) {
            sink.note(format!("A function named {name} in {} is no region, because {why}.", elf.path));
        }
    }
    if entry_only && plan.host_sites.iter().any(|site| matches!(site.row.kind, Kind::Region(_))) {
        sink.note(format!("The NVTX ranges of {} are not traced, since they need return probes.", elf.path));
    }
}

/// Appends a C string of `char` or `wchar_t`, cut to what a [`Label`] holds.
fn push_text(name: &mut String, bytes: &[u8], form: u64) {
    let bytes = &bytes[..bytes.len().min(LABEL_BYTES - 1)];
    if form == message::UNICODE {
        let codes = bytes.as_chunks().0.iter().map(|code| u32::from_ne_bytes(*code)).take_while(|code| *code != 0);
        name.extend(codes.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)));
    } else {
        name.push_str(&String::from_utf8_lossy(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]));
    }
}
