//! Chooses, among a kernel's cubins, the one that the GPU ran.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use crate::{
    collect::event::Shape,
    model::{Occupancy, Recording},
    symbols::{Code, Resources},
};

type Capability = (u32, u32);

/// What a kernel uses on one architecture, as `cuobjdump -res-usage` prints it.
#[derive(Clone, Debug, Serialize)]
pub struct Cubin {
    pub architecture: String,
    pub registers: u32,
    pub static_shared_bytes: u64,
    pub stack_bytes: Option<u64>,
    pub local_bytes: u64,
}

/// Returns the compute capabilities of the GPUs that some processes can have used. Empty unless that of each is known.
pub(crate) fn capabilities(
    recording: &Recording,
    processes: impl Iterator<Item = crate::target::ProcessId>,
) -> BTreeSet<Capability> {
    let mut all = BTreeSet::new();
    for process in processes {
        match recording.meta.gpus_of(process).map(|gpu| gpu.compute_capability).collect::<Option<Vec<_>>>() {
            Some(own) if !own.is_empty() => all.extend(own),
            _ => return BTreeSet::new(),
        }
    }
    all
}

#[derive(Default)]
pub(crate) struct Choice {
    pub cubins: Arc<[Cubin]>,
    /// The cubin, and the GPU that it is taken to run on.
    pub chosen: Option<(Resources, Capability)>,
    /// Why there is none, or what was assumed.
    pub note: Option<Arc<str>>,
}

impl Choice {
    /// Chooses the cubin of a row. `codes` are those of all the kernels that share a row.
    pub(crate) fn new<'a>(codes: impl Iterator<Item = Option<&'a Code>>, gpus: &BTreeSet<Capability>) -> Self {
        let mut cubins = BTreeSet::<Resources>::new();
        let mut choices = Vec::new();
        for code in codes {
            choices.push(match code {
                Some(Code::Cubins(found)) => {
                    cubins.extend(found);
                    choose(found, gpus)
                }
                Some(Code::Missing(reason)) => Err(reason.clone()),
                None => Err("its cubin was not found".into()),
            });
        }
        choices.dedup();
        let choice = match choices.pop() {
            Some(only) if choices.is_empty() => only,
            _ => Err(DIFFERENT.into()),
        };
        let note = match &choice {
            Err(reason) => Some(format!("Resources are unknown: {reason}.")),
            Ok((uses, _)) if gpus.is_empty() => Some(format!(
                "The GPU's architecture is unknown. Resources and occupancy assume {}, that of the only cubin.",
                uses.architecture
            )),
            Ok((uses, gpu @ (major, minor))) => Occupancy::of(*gpu, uses, 1, 0).is_none().then(|| {
                format!("Occupancy is unknown: gputrace lacks the limits of compute capability {major}.{minor}.")
            }),
        };
        let cubins = cubins.into_iter().map(|uses| Cubin {
            architecture: uses.architecture.to_string(),
            registers: uses.registers,
            static_shared_bytes: uses.shared_bytes,
            stack_bytes: uses.stack_bytes,
            local_bytes: uses.local_bytes,
        });
        Self { cubins: cubins.collect(), chosen: choice.ok(), note: note.map(Into::into) }
    }

    pub(crate) fn occupancy(&self, shape: Option<Shape>) -> Option<Occupancy> {
        let ((uses, gpu), shape) = self.chosen.zip(shape)?;
        let threads = shape.block.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        Occupancy::of(gpu, &uses, threads, shape.dynamic_shared_bytes)
    }
}

const DIFFERENT: &str = "several kernels have this name, and they differ";

/// Picks the newest cubin that runs on the GPU, as the driver does.
fn choose(cubins: &[Resources], gpus: &BTreeSet<Capability>) -> Result<(Resources, Capability), String> {
    let built_for: BTreeSet<_> = cubins.iter().map(|uses| (uses.architecture.major, uses.architecture.minor)).collect();
    let gpu @ (major, minor) = match (gpus.len(), gpus.first().or(built_for.first())) {
        (1, Some(gpu)) => *gpu,
        (0, Some(only)) if built_for.len() == 1 => *only,
        (0, _) => return Err("the GPU's architecture is unknown, and there are cubins for several".into()),
        _ => return Err("the machine has GPUs of several architectures, and it is not known which ran it".into()),
    };
    let newest = cubins.iter().filter(|uses| uses.architecture.runs_on(gpu)).max();
    let newest = newest.ok_or_else(|| format!("no cubin runs on sm_{major}{minor}, so the driver compiles its PTX"))?;
    match cubins.iter().any(|other| other.architecture == newest.architecture && other != newest) {
        true => Err(DIFFERENT.into()),
        false => Ok((*newest, gpu)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::Architecture;

    fn cubin(major: u32, minor: u32, specific: bool, registers: u32) -> Resources {
        let architecture = Architecture { major, minor, specific };
        Resources { architecture, registers, shared_bytes: 0, stack_bytes: Some(0), local_bytes: 0, barriers: 0 }
    }

    #[track_caller]
    fn assert_choice(codes: &[&[Resources]], gpus: &[Capability], registers: Option<u32>, note: Option<&str>) {
        let codes: Vec<_> = codes.iter().map(|cubins| Code::Cubins(cubins.to_vec())).collect();
        let choice = Choice::new(codes.iter().map(Some), &gpus.iter().copied().collect());
        assert_eq!(choice.chosen.map(|(uses, _)| uses.registers), registers);
        assert_eq!(choice.note.is_some(), note.is_some(), "{:?}", choice.note);
        assert!(choice.note.iter().all(|said| said.contains(note.unwrap())), "{:?}", choice.note);
    }

    #[test]
    fn the_newest_cubin_that_runs_is_chosen() {
        let cubins = [cubin(8, 0, false, 1), cubin(8, 6, false, 2), cubin(10, 0, false, 3), cubin(10, 0, true, 4)];
        for (gpu, registers) in [((8, 0), 1), ((8, 9), 2), ((10, 0), 4), ((10, 3), 3)] {
            assert_choice(&[&cubins], &[gpu], Some(registers), None);
        }
        assert_choice(&[&cubins], &[(9, 0)], None, Some("compiles its PTX"));
        assert_choice(&[&cubins], &[(10, 9)], Some(3), Some("Occupancy is unknown"));
    }

    #[test]
    fn an_uncertain_choice_has_a_note() {
        let (old, new, other) = (cubin(8, 0, false, 1), cubin(9, 0, false, 2), cubin(8, 0, false, 3));
        assert_choice(&[&[old]], &[], Some(1), Some("assume sm_80"));
        assert_choice(&[&[old, new]], &[], None, Some("architecture is unknown"));
        assert_choice(&[&[old, new]], &[(8, 0), (9, 0)], None, Some("several architectures"));
        assert_choice(&[&[old, other]], &[(8, 0)], None, Some("they differ"));
        assert_choice(&[&[old], &[other]], &[(8, 0)], None, Some("they differ"));
        assert_choice(&[&[old], &[old, new]], &[(8, 0)], Some(1), None);
    }
}
