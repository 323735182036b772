//! Compiles the helper libraries of `run --nvtx`, `--gpu-timing` and `--preload`, which the binary embeds.

use std::{env, path::PathBuf, process::Command};

/// Where any glibc keeps the functions that the helpers call.
const SYSTEM_LIBRARIES: [&str; 3] = ["libc.so.6", "libdl.so.2", "libpthread.so.0"];

const HELPERS: [(&str, &[&str]); 3] = [
    ("nvtx", &["nvtx.c"]),
    ("cupti", &["timing.c", "find_cupti.c", "ring.c", "share.c"]),
    ("heap", &["heap.c", "heap_stack.c", "heap_hooks.c", "share.c"]),
];

fn main() {
    println!("cargo::rerun-if-changed=helpers");
    println!("cargo::rerun-if-env-changed=CC");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // Linked against empty libraries of these names, a helper asks for no symbol version, and so loads into a target
    // whose glibc is older than this machine's.
    for name in SYSTEM_LIBRARIES {
        run(library(name).args(["-x", "c", "/dev/null", "-o"]).arg(out.join(name)));
    }
    for (name, sources) in HELPERS {
        let file = format!("libgputrace-{name}.so");
        run(library(&file)
            // The heap helper defines `malloc`, and musl's loader has none of glibc's checked functions.
            .args(["-fno-builtin-malloc", "-fno-builtin-calloc", "-U_FORTIFY_SOURCE"])
            .args(["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden", "-s", "-o"])
            .arg(out.join(&file))
            .args(sources.iter().map(|source| format!("helpers/{source}")))
            .arg("-Wl,-z,nodelete,-z,now,-z,noexecstack,-Bsymbolic,--no-as-needed")
            .args(SYSTEM_LIBRARIES.map(|name| out.join(name))));
    }
}

fn library(soname: &str) -> Command {
    let compiler = env::var("CC").unwrap_or_default();
    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or("cc"));
    command.args(words).args(["-shared", "-fPIC", "-nostdlib"]).arg(format!("-Wl,-soname,{soname}"));
    command
}

fn run(command: &mut Command) {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}. Install a C compiler, or set CC"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{said}");
    said.lines().for_each(|line| println!("cargo::warning={line}"));
}
