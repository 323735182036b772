//! When the ranks of a dump raise a finding, and when they do not.

use super::*;
use crate::{
    model::Process,
    target::Pid,
    topics::{
        communicators::saved::{KINDS, Member},
        threads::saved::{Thread, Threads},
    },
};

const WATCHED_NS: u64 = 2_000_000_000;

/// A rank for each line of `train.py`, asleep there. `change` gets each rank's main thread.
fn job(lines: &[u32], change: impl Fn(u32, &mut Thread)) -> Recording {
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
            callers: None,
        };
        change(rank, &mut thread);
        let threads = Threads { watched_ns: WATCHED_NS, threads: vec![thread], ..Threads::default() };
        recording.tables.threads.insert(id, threads);
    }
    recording
}

fn first_finding(recording: &Recording) -> Option<(String, Option<Pid>)> {
    Report::new(recording).findings.first().map(|finding| (finding.message.clone(), finding.pid))
}

fn finding(lines: &[u32], change: impl Fn(u32, &mut Thread)) -> Option<(String, Option<Pid>)> {
    first_finding(&job(lines, change))
}

#[test]
fn a_rank_whose_children_come_and_go_is_working() {
    let mut recording = job(&[88, 85, 88], |_, _| ());
    recording.tables.threads.get_mut(&ProcessId(1)).unwrap().children_changed = true;
    assert_eq!(first_finding(&recording), None);
}

#[test]
fn launchers_and_workers_that_have_a_rank_in_their_environment_are_no_ranks() {
    // srun starts a shell, which starts torchrun, which starts three ranks. The first of those has a worker.
    let mut recording = job(&[1, 2, 88, 85, 88, 3], |_, _| ());
    let family = [(0, None), (0, Some(100)), (0, Some(101)), (1, Some(101)), (2, Some(101)), (0, Some(102))];
    for (process, (rank, parent)) in recording.meta.processes.values_mut().zip(family) {
        (process.rank, process.parent) = (Some(rank), parent.map(Pid));
    }
    let (message, pid) = first_finding(&recording).unwrap();
    assert!(message.ends_with("rank 1 at step (train.py:85); ranks 0, 2 at step (train.py:88)."), "{message}");
    assert_eq!(pid, Some(Pid(103)));
}

#[test]
fn a_rank_that_is_behind_because_it_waits_for_another_is_not_blamed() {
    for [first, second] in [[1, 2], [2, 1]] {
        // Process 0 waits for process 1 in the first communicator, and so is behind process 2 in the second.
        let mut recording = job(&[88, 88, 88], |_, _| ());
        for (process, hash, rank, count) in [(0, first, 0, 8), (1, first, 1, 7), (0, second, 0, 7), (2, second, 1, 8)] {
            let counts = Some(vec![count; KINDS.len()]);
            let (is_still, is_from_code) = (true, false);
            let member =
                Member { hash, size: 2, rank, counts, is_still, first_ns: 0, last_ns: WATCHED_NS, is_from_code };
            recording.tables.communicators.entry(ProcessId(process)).or_default().push(member);
        }
        assert_eq!(first_finding(&recording).unwrap().1, Some(Pid(101)));
    }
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

#[test]
fn an_idle_rank_is_not_blamed_while_the_others_work() {
    assert_eq!(finding(&[88, 85, 88], |rank, thread| thread.cpu_ns = if rank == 1 { 0 } else { WATCHED_NS / 4 }), None);
}

#[test]
fn a_longer_watch_allows_for_more_polls() {
    let mut recording = job(&[88, 85, 88], |_, thread| thread.wakeups = 3);
    assert_eq!(first_finding(&recording), None);
    recording.tables.threads.values_mut().for_each(|dumped| dumped.watched_ns = 11_000_000_000);
    assert!(first_finding(&recording).is_some());
}

#[test]
fn a_wait_that_a_debugger_has_interrupted_is_judged_by_its_caller() {
    for (function, is_stuck) in [("__futex_abstimed_wait_common", true), ("clock_nanosleep", false)] {
        let mut recording = job(&[88, 85, 88], |_, thread| thread.system_call = Some("restart_syscall".into()));
        let stack =
            add_stack(&mut recording, &[&format!("libc.so.6|{function}"), "[python]|step|/src/train.py|85"], None);
        recording.tables.threads.get_mut(&ProcessId(1)).unwrap().threads[0].stack = stack;
        assert_eq!(first_finding(&recording).is_some(), is_stuck, "{function}");
    }
}

#[test]
fn ranks_that_were_dumped_at_different_times_or_have_resumed_are_not_compared() {
    let changes: [fn(&mut Threads); 2] = [|it| it.at_ns = Some(WATCHED_NS + 1), |it| it.has_resumed = true];
    for (change, has_note) in changes.into_iter().zip([true, false]) {
        let mut recording = job(&[88, 85, 88], |_, _| ());
        change(recording.tables.threads.get_mut(&ProcessId(1)).unwrap());
        assert_eq!(first_finding(&recording), None);
        assert_eq!(Report::new(&recording).quality.notes.iter().any(|it| it.contains("different times")), has_note);
    }
}

#[test]
fn a_shell_or_a_torchrun_with_the_rank_of_its_only_child_is_no_rank() {
    let agent = "[python]|_invoke_run|/lib/site-packages/torch/distributed/elastic/agent/server/api.py|882";
    for (frame, call) in [("bash|wait_for", "wait4"), (agent, "clock_nanosleep")] {
        let mut recording = job(&[88, 85, 88, 1, 1, 1], |_, _| ());
        let stack = add_stack(&mut recording, &[frame], None);
        for rank in 0..3 {
            let (own, launcher) = (ProcessId(rank), ProcessId(rank + 3));
            recording.meta.processes.get_mut(&own).unwrap().parent = Some(Pid(103 + u32::from(rank)));
            recording.meta.processes.get_mut(&launcher).unwrap().rank = Some(rank.into());
            let thread = &mut recording.tables.threads.get_mut(&launcher).unwrap().threads[0];
            (thread.stack, thread.system_call) = (stack, Some(call.into()));
        }
        assert_eq!(first_finding(&recording).unwrap().1, Some(Pid(101)), "{call}");
    }
}

#[test]
fn a_tee_beside_a_rank_is_no_rank() {
    let mut recording = job(&[88, 85, 88, 1], |_, _| ());
    recording.meta.processes.get_mut(&ProcessId(3)).unwrap().rank = Some(0);
    let stack = add_stack(&mut recording, &["libc.so.6|read", "tee|main"], None);
    recording.tables.threads.get_mut(&ProcessId(3)).unwrap().threads[0].stack = stack;
    assert_eq!(first_finding(&recording).unwrap().1, Some(Pid(101)));
}

#[test]
fn one_sample_of_native_ranks_inside_cuda_is_a_hang_only_if_a_trace_saw_no_work() {
    for at_ns in [None, Some(0)] {
        let mut recording = job(&[1, 2], |_, thread| (thread.state, thread.cpu_ns) = ("running".into(), WATCHED_NS));
        for (rank, caller) in [(0, "app|copy|/src/app.c|9"), (1, "app|wait|/src/app.c|20")] {
            let stack = add_stack(&mut recording, &["libcuda.so.1|spin", caller], None);
            let dumped = recording.tables.threads.get_mut(&ProcessId(rank)).unwrap();
            (dumped.threads[0].stack, dumped.at_ns) = (stack, at_ns);
        }
        assert_eq!(first_finding(&recording).is_some(), at_ns.is_some());
    }
}
