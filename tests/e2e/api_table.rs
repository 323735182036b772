//! The API table against NVIDIA's headers and exports.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::Result;
use gputrace::probes::api::{self, Layer, layouts};
use gputrace_testkit::{Cuda, Driver, real_driver, tool, toolkit};

use crate::harness;

/// Structs that CUDA 11.8 does not have.
const SINCE_CUDA_12: [&str; 5] = [
    "CUgraphNodeParams",
    "struct cudaGraphNodeParams",
    "struct cudaMemcpy3DBatchOp",
    "CUDA_MEMCPY3D_BATCH_OP",
    "CUDA_KERNEL_NODE_PARAMS_v2",
];

/// Members that are read together with the one that follows them.
const PAIRS: [(&str, &str, &str); 2] =
    [("struct cudaChannelFormatDesc", "x", "y"), ("struct cudaChannelFormatDesc", "z", "w")];

#[test]
fn struct_members_are_where_the_headers_put_them() -> Result<()> {
    let members = api::rows().iter().flat_map(|row| &row.arguments).filter_map(|argument| argument.member);
    let mut claims = BTreeSet::new();
    for member in members {
        let (name, offset, size) = (member.name, member.offset, member.size);
        for of in member.types.split(',') {
            let last = PAIRS.iter().find(|pair| (pair.0, pair.1) == (of, name)).map_or(name, |pair| pair.2);
            claims.insert((of, format!("offsetof({of}, {name}) == {offset}")));
            claims.insert((of, format!("offsetof({of}, {last}) + sizeof((({of} *)0)->{last}) == {offset} + {size}")));
        }
    }
    for of in layouts::BATCH_OP[0].1.types.split(',') {
        claims.insert((of, format!("sizeof({of}) == {}", layouts::BATCH_OP_SIZE)));
    }
    assert!(claims.len() > 100);

    let dir = harness::scratch()?;
    let file = dir.path().join("layouts.c");
    for cuda in Cuda::ALL {
        let mut source = String::from("#define __CUDA_API_VERSION_INTERNAL\n");
        source += "#include <stddef.h>\n#include <cuda.h>\n#include <driver_types.h>\n";
        for (_, claim) in claims.iter().filter(|(of, _)| cuda != Cuda::V11 || !SINCE_CUDA_12.contains(of)) {
            writeln!(source, "_Static_assert({claim}, \"{claim}\");")?;
        }
        fs::write(&file, source)?;
        tool::run(Command::new("gcc").args(["-fsyntax-only", "-isystem"]).arg(toolkit(cuda)?.include).arg(&file))?;
    }
    Ok(())
}

#[test]
fn error_names_are_those_of_the_headers() -> Result<()> {
    for (layer, header, prefix) in
        [(Layer::Runtime, "driver_types.h", "cudaError"), (Layer::Driver, "cuda.h", "CUDA_ERROR_")]
    {
        // Oldest first, so that the newest name of a code wins.
        let mut names = BTreeMap::new();
        for cuda in Cuda::ALL {
            for line in fs::read_to_string(toolkit(cuda)?.include.join(header))?.lines() {
                if let Some((name, value)) = line.trim().split_once('=').filter(|(name, _)| name.starts_with(prefix)) {
                    names.insert(value.trim().trim_end_matches(',').parse::<i32>()?, name.trim().to_owned());
                }
            }
        }
        assert!(names.len() > 80, "{header} was not understood");
        for code in -1..=10_001 {
            assert_eq!(api::error_name(layer, code).as_ref(), names.get(&code), "{layer:?} error {code}");
        }
    }
    Ok(())
}

#[test]
fn every_exported_copy_and_memset_has_a_row() -> Result<()> {
    let runtimes = Cuda::ALL.map(|cuda| Ok(toolkit(cuda)?.cudart));
    let (mut seen, mut missing) = (0, BTreeSet::new());
    for library in runtimes.into_iter().chain(Driver::ALL.map(real_driver)) {
        let listing = tool::run(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library?))?;
        for name in listing.lines().filter_map(|line| line.split_once(" T ")?.1.split('@').next()) {
            if ["cudaMemcpy", "cudaMemset", "cuMemcpy", "cuMemset"].iter().any(|prefix| name.starts_with(prefix)) {
                seen += 1;
                missing.extend(api::row_for_symbol(name.as_bytes()).is_none().then(|| name.to_owned()));
            }
        }
    }
    assert!(seen > 300 && missing.is_empty(), "of {seen} exports, these have no row: {missing:?}");
    Ok(())
}
