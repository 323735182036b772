use super::*;
use crate::collect::event::KernelId;

/// Returns how many copies may have waited for earlier work. A step is a function, and its stream if it has one.
fn behind_work(from_start: bool, steps: &[(&str, Option<u64>)]) -> u64 {
    let mut scene = Scene::new(from_start);
    for (symbol, stream) in steps {
        let copy = testing::copy(Ends::Stated(Direction::DtoH), [Some(1), Some(2)]);
        let copy = [Copy { units: Some(1 << 20), synchronous: stream.is_none(), ..copy }];
        let action = match row(symbol).kind {
            Kind::Launch => Action::Launch { kernel: KernelId(0), shape: None },
            Kind::Copy(_) => Action::Copy { copies: &copy, whole: true },
            _ => Action::None,
        };
        scene.call_as(symbol, action, |call| Call { queue: stream.map_or(Queue::None, Queue::Stream), ..call });
    }
    scene.report().transfers.iter().map(|transfer| transfer.behind_work).sum()
}

#[test]
fn a_copy_is_behind_the_work_that_it_waits_for_until_that_is_seen_to_end() {
    let (launch, copy) = (|stream| ("cudaLaunchKernel", Some(stream)), |stream| ("cudaMemcpyAsync", Some(stream)));
    let (blocking, wait) = (("cudaMemcpy", None), |name| (name, None));
    let wait_for = |stream| ("cudaStreamSynchronize", Some(stream));
    for (steps, expected) in [
        (&[blocking, blocking][..], 0),
        (&[launch(0), blocking, blocking, launch(0), blocking], 2),
        (&[launch(8), copy(8), copy(8)], 1),
        (&[launch(8), copy(16)], 0),
        (&[launch(8), blocking, blocking], 2),
        (&[launch(8), wait_for(8), copy(8), launch(8), copy(8)], 1),
        (&[launch(8), wait_for(16), copy(8)], 1),
        (&[launch(8), wait("cudaEventSynchronize"), copy(8)], 1),
        (&[launch(8), launch(16), wait_for(16), copy(8), copy(16)], 1),
        (&[launch(8), launch(16), wait("cudaDeviceSynchronize"), copy(8)], 0),
    ] {
        assert_eq!(behind_work(true, steps), expected, "{steps:?}");
    }
    assert_eq!(behind_work(false, &[blocking, blocking]), 1, "the work from before an attach is not known");
}
