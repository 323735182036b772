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

/// The C compiler for the target, from the variables that the `cc` crate reads too. `CC` is for the build machine.
fn compiler() -> String {
    let variable = |name: &str| {
        println!("cargo::rerun-if-env-changed={name}");
        env::var(name).ok().filter(|value| !value.is_empty())
    };
    let [target, host, processor] =
        ["TARGET", "HOST", "CARGO_CFG_TARGET_ARCH"].map(|it| env::var(it).unwrap_or_default());
    variable(&format!("CC_{}", target.replace('-', "_"))).unwrap_or_else(|| match host.starts_with(&processor) {
        true => variable("CC").unwrap_or("cc".into()),
        false => variable("TARGET_CC").unwrap_or(format!("{processor}-linux-gnu-gcc")),
    })
}

fn library(soname: &str) -> Command {
    let compiler = compiler();
    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or("cc"));
    command.args(words).args(["-shared", "-fPIC", "-nostdlib"]).arg(format!("-Wl,-soname,{soname}"));
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|processor| processor == "aarch64") {
        // Atomic operations would otherwise call into libgcc. A helper must load whatever the size of a page is.
        command.args(["-mno-outline-atomics", "-Wl,-z,max-page-size=65536"]);
    }
    command
}

fn run(command: &mut Command) {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}. Install a C compiler, or set CC"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{said}");
    said.lines().for_each(|line| println!("cargo::warning={line}"));
}
