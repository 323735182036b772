//! Tests how NVML's samples are matched with the ledger and the calls.

use super::*;
use crate::samplers::{Gpu, GpuSample, Metric, ProcEvent};

impl Scene {
    fn with_gpus(from_start: bool, count: u32) -> Self {
        let mut scene = Self::new(from_start);
        scene.fold.gpu(GpuEvent::Devices((0..count).map(|index| Gpu { index, ..Gpu::default() }).collect()));
        scene
    }

    fn list(&mut self, gpu: u32, processes: &[(u32, u64)]) {
        let processes = Some(processes.iter().map(|(pid, bytes)| (Pid(*pid), Some(*bytes))).collect());
        let time_ns = self.advance();
        self.fold.gpu(GpuEvent::Sample(GpuSample { time_ns, gpu, values: Vec::new(), processes }));
    }

    /// NVML's figure, and the traced, earlier, unexplained and overcounted bytes.
    fn balance(&mut self) -> Option<[u64; 5]> {
        self.tick();
        let it = Report::new(&self.recording).reconciliation.first()?.balance;
        Some([it.nvml_bytes?, it.traced_bytes?, it.before_attach_bytes?, it.unexplained_bytes?, it.overcounted_bytes?])
    }

    fn contain(&mut self, id: u16, pid: u32) {
        let process = Process { pid: Pid(pid), namespace_pid: Some(Pid(7)), from_start: true, ..Process::default() };
        self.fold.event(Event::Process(ProcessId(id), process));
    }
}

#[test]
fn a_sample_is_set_against_the_ledger_of_its_own_time() {
    let mut scene = Scene::with_gpus(true, 1);
    let earlier = scene.begin("cudaMalloc", Action::Alloc(alloc(100, 100, Space::Device)));
    scene.list(0, &[(1, 130), (2, 999)]);
    scene.fold.event(Event::Call(earlier));
    scene.malloc(50);
    assert_eq!(scene.balance(), Some([130, 100, 0, 30, 0]));
    scene.list(0, &[(1, 140)]);
    assert_eq!(scene.balance(), Some([140, 150, 0, 0, 10]));
}

#[test]
fn a_pid_means_the_probed_process_and_not_the_worker_that_it_was() {
    let mut scene = Scene::with_gpus(true, 1);
    scene.fold.event(Event::Process(ProcessId(4096), Process { pid: Pid(1), worker: true, ..Process::default() }));
    scene.list(0, &[(1, 130)]);
    assert_eq!(scene.balance(), Some([130, 0, 0, 130, 0]));
    assert_eq!(Report::new(&scene.recording).reconciliation.len(), 1);
    assert_eq!(scene.fold.process_of(Pid(1)), Some(PROCESS));
}

#[test]
fn nvml_is_absent_only_until_it_answers() {
    let mut scene = Scene::with_gpus(true, 1);
    scene.fold.gpu(GpuEvent::Absent("no answer".into()));
    scene.tick();
    assert!(scene.recording.meta.nvml_absent.is_some());
    let sample =
        GpuSample { time_ns: scene.advance(), gpu: 0, values: vec![(Metric::PowerWatts, 70.0)], processes: None };
    scene.fold.gpu(GpuEvent::Sample(sample));
    scene.tick();
    assert_eq!(scene.recording.meta.nvml_absent, None);
}

#[test]
fn memory_from_before_the_attach_falls_only_when_two_samples_agree() {
    let mut scene = Scene::with_gpus(false, 1);
    for (nvml, before, unexplained) in
        [(500, 500, 0), (200, 200, 0), (600, 500, 100), (300, 300, 0), (300, 300, 0), (500, 300, 200)]
    {
        scene.list(0, &[(1, nvml)]);
        assert_eq!(scene.balance(), Some([nvml, 0, before, unexplained, 0]));
    }
}

#[test]
fn no_sum_is_made_without_a_device_that_the_process_uses() {
    let mut scene = Scene::with_gpus(true, 2);
    scene.list(0, &[(1, 10)]);
    scene.list(1, &[(1, 20)]);
    (0..3).for_each(|_| scene.list(0, &[(1, 11)]));
    assert_eq!(scene.balance(), Some([30, 0, 0, 30, 0]));
}

#[test]
fn a_containers_pid_counts_only_when_it_can_mean_nothing_else() {
    let nvml_bytes = |prepare: fn(&mut Scene), list: &[(u32, u64)]| {
        let mut scene = Scene::with_gpus(true, 1);
        scene.contain(0, 1);
        prepare(&mut scene);
        scene.tick();
        scene.list(0, list);
        scene.balance().map(|[nvml, ..]| nvml)
    };
    assert_eq!(nvml_bytes(|scene| scene.malloc(5), &[(7, 70)]), Some(70));
    assert_eq!(nvml_bytes(|scene| scene.malloc(5), &[(7, 70), (1, 10)]), Some(10));
    assert_eq!(nvml_bytes(|_| (), &[(7, 70)]), None, "it may have no context");
    let with_twin = |scene: &mut Scene| {
        scene.malloc(5);
        scene.contain(1, 2);
    };
    assert_eq!(nvml_bytes(with_twin, &[(7, 70)]), None);
    assert_eq!(nvml_bytes(|scene| scene.fold.proc(ProcEvent::Gone(PROCESS, 0)), &[(1, 10)]), None, "a reused PID");
}

#[test]
fn a_slow_call_has_the_samples_from_its_time_or_else_the_nearest() {
    const MS: u64 = 1_000_000;
    let state = |start_ms: u64, end_ms: u64| {
        let mut scene = Scene::with_gpus(true, 1);
        for (ms, value) in [(100, 10.0), (200, 20.0), (300, 60.0), (400, 90.0)] {
            let values = vec![(Metric::UtilizationPercent, value)];
            scene.fold.gpu(GpuEvent::Sample(GpuSample { time_ns: ms * MS, gpu: 0, values, processes: None }));
        }
        let call = scene.begin("cudaDeviceSynchronize", Action::None);
        let outcome = Outcome::Returned { end_ns: end_ms * MS, status: 0 };
        scene.fold.event(Event::Call(Call { start_ns: start_ms * MS, outcome, ..call }));
        scene.tick();
        let gpu = Report::new(&scene.recording).slow_calls[0].gpus.first()?.clone();
        assert_eq!(gpu.metrics[&Metric::PowerWatts], None);
        Some((gpu.metrics[&Metric::UtilizationPercent]?, gpu.sample_offset_ns / MS))
    };
    assert_eq!([state(150, 350), state(260, 290), state(5000, 5010)], [Some((40.0, 0)), Some((60.0, 10)), None]);
}
