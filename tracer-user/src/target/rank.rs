//! Reads from a process's environment the rank that a launcher, such as torchrun, mpirun or srun, has given it.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
};

/// The innermost launcher comes first: torchrun is started by mpirun or srun, and mpirun inside a Slurm job, and each
/// passes on the rank that it was given itself. The first variable of a pair counts only if the second is set too.
const VARIABLES: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK"),
    ("PMI_RANK", "PMI_RANK"),
    ("PMIX_RANK", "PMIX_RANK"),
    ("SLURM_PROCID", "SLURM_PROCID"),
];

pub fn rank(environment: &HashMap<OsString, OsString>) -> Option<u32> {
    VARIABLES.into_iter().find_map(|(name, beside)| {
        environment.get(OsStr::new(beside))?;
        environment.get(OsStr::new(name))?.to_str()?.trim().parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_launcher_decides() {
        for (variables, expected) in [
            ("SLURM_PROCID=3", Some(3)),
            ("SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=5", Some(5)),
            ("SLURM_PROCID=1 RANK=9 WORLD_SIZE=16", Some(9)),
            ("RANK=9", None),
            ("RANK=first WORLD_SIZE=2 PMI_RANK=1", Some(1)),
            ("OMPI_COMM_WORLD_RANK=-1", None),
        ] {
            let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            assert_eq!(
                rank(&pairs.map(|(name, value)| (name.into(), value.into())).collect()),
                expected,
                "{variables}"
            );
        }
    }
}
