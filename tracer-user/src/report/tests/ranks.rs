//! When the ranks of a dump raise a finding, and when they do not.

use super::*;
use crate::{
    model::Process,
    target::Pid,
    topics::threads::saved::{Thread, Threads},
};

const WATCHED_NS: u64 = 2_000_000_000;

/// A rank for each line of `train.py`, asleep there. `change` gets each rank's main thread.
fn finding(lines: &[u32], change: impl Fn(u32, &mut Thread)) -> Option<(String, Option<Pid>)> {
    let mut recording = Recording::default();
    for (rank, line) in (0u32..).zip(lines) {
        let (id, pid) = (ProcessId(rank as u16), Pid(100 + rank));
        recording.meta.processes.insert(id, Process { pid, rank: Some(rank), is_dumped: true, ..Process::default() });
        let mut thread = Thread {
            id: pid.0,
            name: "main".into(),
            state: "sleeping".into(),
            system_call: Some("futex".into()),
            holds_gil: Some(false),
            kept_its_frames: true,
            wakeups: 0,
            cpu_ns: 0,
            stack: add_stack(&mut recording, &[&format!("[python]|step|/src/train.py|{line}")], None),
        };
        change(rank, &mut thread);
        let threads = Threads { watched_ns: WATCHED_NS, was_paused: false, world_size: None, threads: vec![thread] };
        recording.tables.threads.insert(id, threads);
    }
    Report::new(&recording).findings.first().map(|finding| (finding.message.clone(), finding.pid))
}

#[test]
fn the_smallest_group_is_blamed_and_a_tie_blames_nobody() {
    let (message, pid) = finding(&[88, 85, 88, 88], |_, _| ()).unwrap();
    assert!(message.ends_with("rank 1 at step (train.py:85); ranks 0, 2-3 at step (train.py:88)."), "{message}");
    assert_eq!(pid, Some(Pid(101)));
    assert_eq!(finding(&[88, 85], |_, _| ()).unwrap().1, None);
    assert_eq!(finding(&[88, 88, 88], |_, _| ()), None);
}

#[test]
fn a_rank_that_polls_once_is_stuck_and_one_that_gets_on_is_not() {
    let with_odd = |change: fn(&mut Thread)| {
        finding(&[88, 85, 88], |rank, thread| {
            if rank == 1 {
                change(thread)
            }
        })
    };
    assert!(with_odd(|thread| thread.wakeups = 1).is_some());
    assert!(with_odd(|thread| thread.state = "stopped".into()).is_some());
    assert_eq!(with_odd(|thread| thread.wakeups = 20), None);
    assert_eq!(with_odd(|thread| thread.kept_its_frames = false), None);
    assert_eq!(with_odd(|thread| thread.state = "running".into()), None);
    assert_eq!(with_odd(|thread| thread.cpu_ns = WATCHED_NS / 2), None);
    assert_eq!(with_odd(|thread| thread.system_call = Some("clock_nanosleep".into())), None);
}
