//! Tells which job a process belongs to: its Slurm job, its container, or else the process that started it.

use std::{fs, path::Path, sync::LazyLock};

use regex_lite::Regex;

use crate::{
    serve::exposition::Labels,
    target::{Pid, Process},
};

/// The kubelet keeps a link here for each container, named `POD_NAMESPACE_CONTAINER-ID.log`.
const CONTAINER_LOGS: &str = "/var/log/containers";
/// The digits of a container's id that its runtime shows.
const SHORT_ID: usize = 12;
const MAX_LABEL_CHARS: usize = 128;

/// Processes with the same identity are traced together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    slurm_job: Option<u64>,
    /// The id of its container, and that of its pod.
    container: Option<String>,
    pod: Option<String>,
    /// Without any of those, the name of its cgroup and its parent.
    origin: Option<(String, Pid)>,
}

impl Identity {
    pub fn of(process: &Process) -> Self {
        let slurm_job = || process.variable("SLURM_JOB_ID")?.to_str()?.parse().ok();
        Self::parse(&process.proc_text("cgroup").unwrap_or_default(), slurm_job, process.parent().unwrap_or_default())
    }

    /// `cgroups` is the text of `/proc/PID/cgroup`.
    fn parse(cgroups: &str, slurm_job: impl Fn() -> Option<u64>, parent: Pid) -> Self {
        static PATTERNS: LazyLock<[Option<Regex>; 3]> = LazyLock::new(|| {
            ["slurm.*/job_([0-9]+)", "[-/]([0-9a-f]{64})(?:\\.scope|/|$)", "[-/]pod([0-9a-f][-_0-9a-f]{31,35})[./]"]
                .map(|pattern| Regex::new(pattern).ok())
        });
        let find = |pattern: &Option<Regex>| {
            cgroups.lines().find_map(|line| Some(pattern.as_ref()?.captures(line)?.get(1)?.as_str()))
        };
        let [job, container, pod] = PATTERNS.each_ref().map(find);
        let slurm_job = job.and_then(|job| job.parse().ok()).or_else(slurm_job);
        let cgroup = cgroups.lines().next_back().and_then(|line| line.rsplit('/').next()).unwrap_or_default();
        let origin = (slurm_job.is_none() && container.is_none()).then(|| (cgroup.into(), parent));
        Self { slurm_job, container: container.map(Into::into), pod: pod.map(|it| it.replace('_', "-")), origin }
    }

    /// Whether a descendant of this job belongs to it too. It does unless it names another Slurm job or container.
    pub fn admits(&self, descendant: &Self) -> bool {
        (descendant.slurm_job.is_none() || descendant.slurm_job == self.slurm_job)
            && (descendant.container.is_none() || descendant.container == self.container)
    }

    pub fn labels(&self) -> Labels {
        self.labels_from(Path::new(CONTAINER_LOGS))
    }

    fn labels_from(&self, logs: &Path) -> Labels {
        let names = self.container.as_ref().and_then(|id| {
            let (end, mut links) = (format!("-{id}.log"), fs::read_dir(logs).ok()?.flatten());
            links.find_map(|link| Some(link.file_name().to_str()?.strip_suffix(&end)?.to_owned()))
        });
        let mut names = names.iter().flat_map(|names| names.split('_')).map(String::from);
        let labels = [
            ("pod", names.next().or_else(|| self.pod.clone())),
            ("namespace", names.next()),
            ("container", names.next().or_else(|| Some(self.container.as_ref()?.get(..SHORT_ID)?.into()))),
            ("slurm_job", self.slurm_job.map(|job| job.to_string())),
            ("cgroup", self.origin.as_ref().map(|(cgroup, _)| cgroup.clone()).filter(|name| !name.is_empty())),
            ("parent_pid", self.origin.as_ref().map(|(_, parent)| parent.to_string())),
        ];
        labels
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?.chars().take(MAX_LABEL_CHARS).collect())))
            .collect()
    }
}

/// Returns a job's labels as words, such as "pod train-0, namespace ml".
pub fn describe(labels: &Labels) -> String {
    labels.iter().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

    fn described(cgroups: &str, variable: Option<u64>, logs: &Path) -> String {
        describe(&Identity::parse(&cgroups.replace("ID", ID), || variable, Pid(7)).labels_from(logs))
    }

    #[test]
    fn each_runtime_and_scheduler_is_recognised_by_its_cgroup() {
        let (uid, none) = ("2c48913c-b29f-11e7-9350-020968147796", Path::new("/nonexistent"));
        let in_pod = format!("pod {uid}, container 0123456789ab");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (cgroups, expected) in [
            (&*format!("0::/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-ID.scope\n"), &*in_pod),
            (&format!("0::/../../{slice}/crio-ID.scope/container\n"), &in_pod),
            (&format!("5:cpuset:/\n4:memory:/kubepods/besteffort/pod{uid}/ID\n"), &in_pod),
            ("0::/system.slice/docker-ID.scope\n", "container 0123456789ab"),
            ("0::/machine.slice/libpod-ID.scope/container\n", "container 0123456789ab"),
            ("0::/system.slice/slurmstepd.scope/job_4242/step_0/user/task_3\n", "slurm_job 4242"),
            ("3:freezer:/slurm/uid_1000/job_17/step_batch\n", "slurm_job 17"),
            ("0::/system.slice/vllm.service\n", "cgroup vllm.service, parent_pid 7"),
            ("0::/\n", "parent_pid 7"),
        ] {
            assert_eq!(described(cgroups, None, none), expected);
        }
        assert_eq!(described("0::/user.slice\n", Some(9), none), "slurm_job 9");
    }

    #[test]
    fn a_descendant_leaves_a_job_only_for_another_slurm_job_or_container() {
        let identity = |cgroup: &str, job| Identity::parse(&format!("0::/{cgroup}\n"), || job, Pid(7));
        let [daemon, helper] = ["containerd.service", "helper.scope"].map(|cgroup| identity(cgroup, None));
        let [one, other] = [ID, &"f".repeat(64)].map(|id| identity(&format!("docker-{id}.scope"), None));
        let [first, second] = [1, 2].map(|job| identity("", Some(job)));
        for job in [&daemon, &one, &first] {
            assert!(job.admits(job) && job.admits(&helper), "{job:?}");
            assert!(!job.admits(&other) && !job.admits(&second), "{job:?}");
        }
    }

    #[test]
    fn the_kubelets_links_name_the_pod_its_namespace_and_its_container() {
        let logs = tempfile::tempdir().unwrap();
        for name in [format!("train-0_ml_main-worker-{ID}.log"), format!("other_web_app-{}.log", "f".repeat(64))] {
            fs::write(logs.path().join(name), "").unwrap();
        }
        let found = described("0::/kubepods.slice/cri-containerd-ID.scope\n", None, logs.path());
        assert_eq!(found, "pod train-0, namespace ml, container main-worker");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_cgroup_gives_a_job_some_short_labels(cgroups in "(0::/|slurm|/job_|[0-9]{1,30}|/pod|ID|é|\n|x{200}){0,8}") {
            let labels = Identity::parse(&cgroups.replace("ID", ID), || None, Pid(7)).labels_from(Path::new(""));
            prop_assert!(!labels.is_empty());
            prop_assert!(labels.iter().all(|(_, value)| (1..=MAX_LABEL_CHARS).contains(&value.chars().count())));
        }
    }
}
