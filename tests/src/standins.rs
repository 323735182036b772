//! Builds the stand-ins for NVIDIA's libraries.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::build::Build;
use crate::{Cuda, Driver, real_driver, tool, toolkit};

const CUBLAS: &str = "libcublas-standin.so";
const DRIVER: &str = "libcuda.so.1";
const NVML: &str = "libnvidia-ml.so.1";

/// The stand-ins for one release of the toolkit.
#[derive(Clone, Debug)]
pub struct Standins {
    /// The folder that holds all of them, for `LD_LIBRARY_PATH`.
    pub dir: PathBuf,
    /// `libcuda.so.1`.
    pub driver: PathBuf,
    /// The shared runtime, under its soname.
    pub runtime: PathBuf,
    /// `libnvidia-ml.so.1`.
    pub nvml: PathBuf,
}

impl Standins {
    fn in_dir(dir: PathBuf, cuda: Cuda) -> Self {
        Self { driver: dir.join(DRIVER), runtime: dir.join(cuda.soname()), nvml: dir.join(NVML), dir }
    }
}

/// The stand-in driver and NVML, with the stand-in runtime of CUDA 12 or 13.
pub fn standins(cuda: Cuda) -> Result<Standins> {
    ensure!(cuda != Cuda::V11, "there is no stand-in for the CUDA 11 runtime");
    let mut build = Build::new(format!("standins-{cuda:?}"));
    if cuda == Cuda::V13 {
        add_driver(&mut build)?;
        add_library(&mut build, "nvml", NVML, Cuda::V13)?;
    } else {
        let newest = standins(Cuda::V13)?;
        build.step("cp").args([newest.driver, newest.nvml]).arg(".");
    }
    add_runtime(&mut build, cuda)?;
    Ok(Standins::in_dir(build.finish()?, cuda))
}

/// The CUDA 13 stand-ins with every other export of the real libraries as a function that does nothing and succeeds.
pub fn padded_standins() -> Result<Standins> {
    padded(Cuda::V13)
}

/// As [`padded_standins`], with the runtime of CUDA 12 or 13.
pub(crate) fn padded(cuda: Cuda) -> Result<Standins> {
    let plain = standins(cuda)?;
    let mut build = Build::new(format!("standins-padded-{cuda:?}"));
    let padding = build.generate("driver.c", missing_exports(&real_driver(Driver::NEWEST)?, &plain.driver)?);
    add_driver(&mut build)?.arg(padding);
    let padding = build.generate("runtime.c", missing_exports(&toolkit(cuda)?.cudart, &plain.runtime)?);
    add_runtime(&mut build, cuda)?.arg(padding);
    build.step("cp").arg(plain.nvml).arg(".");
    Ok(Standins::in_dir(build.finish()?, cuda))
}

/// A library to preload, in which every export of cuBLAS and cuBLASLt succeeds and computes nothing. The real ones
/// are in `dir`, under `include/` and `lib/`.
pub(crate) fn cublas(dir: &Path, cuda: Cuda) -> Result<PathBuf> {
    let mut build = Build::new("standins-cublas");
    let sources = build.input_dir("standins/cublas")?;
    let real = |name| exported_functions(&dir.join("lib").join(cuda.soname().replace("cudart", name)));
    let names = &real("cublas")? | &real("cublasLt")?;
    // The definitions are weak, so that those in the sources take their place.
    let define = |name| format!("__attribute__((weak)) int {name}(void) {{ return 0; }}\n");
    let padding = names.iter().filter(|name| name.starts_with("cublas")).map(define).collect();
    let padding = build.generate("padding.c", padding);
    build
        .compile("gcc", &toolkit(cuda)?.include)
        .arg("-isystem")
        .arg(dir.join("include"))
        .args(["-shared", "-fPIC", "-s", "-o", CUBLAS, padding])
        .args(sources);
    Ok(build.finish()?.join(CUBLAS))
}

/// The stand-in CUDA 13 runtime as an archive. As in the real one, its functions are hidden symbols.
pub(crate) fn static_runtime() -> Result<PathBuf> {
    let mut build = Build::new("standins-static");
    build.input_dir("standins")?;
    let sources = build.input_dir("standins/runtime")?;
    build
        .compile("gcc", &toolkit(Cuda::V13)?.include)
        .args(["-fPIC", "-fvisibility=hidden", "-DSTATIC_RUNTIME", "-r", "-nostdlib", "-o", "cudart.o"])
        .args(sources);
    build.step("ar").args(["rcs", "libcudart_static.a", "cudart.o"]);
    Ok(build.finish()?.join("libcudart_static.a"))
}

fn add_driver(build: &mut Build) -> Result<&mut Command> {
    build.input("standins/cupti/observer.h")?;
    add_library(build, "driver", DRIVER, Cuda::V13)
}

fn add_runtime(build: &mut Build, cuda: Cuda) -> Result<&mut Command> {
    // The real runtime versions every symbol with its soname.
    Ok(add_library(build, "runtime", cuda.soname(), cuda)?.arg("-Wl,--default-symver"))
}

fn add_library<'a>(build: &'a mut Build, folder: &str, soname: &str, headers: Cuda) -> Result<&'a mut Command> {
    build.input_dir("standins")?;
    let sources = build.input_dir(&format!("standins/{folder}"))?;
    Ok(build
        .compile("gcc", &toolkit(headers)?.include)
        .args(["-shared", "-fPIC", "-fvisibility=hidden", "-s", "-Wl,-Bsymbolic,-z,defs", "-o", soname])
        .arg(format!("-Wl,-soname,{soname}"))
        .args(sources)
        .arg("-ldl"))
}

/// C source that defines the functions which `real` exports and `standin` does not.
fn missing_exports(real: &Path, standin: &Path) -> Result<String> {
    let define = |name| format!("__attribute__((visibility(\"default\"))) int {name}(void) {{ return 0; }}\n");
    Ok(exported_functions(real)?.difference(&exported_functions(standin)?).map(define).collect())
}

fn exported_functions(library: &Path) -> Result<BTreeSet<String>> {
    let listing = tool::run(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library))?;
    let names = listing.lines().filter_map(|line| line.split_once(" T ")?.1.split('@').next());
    Ok(names.filter(|name| name.trim_start_matches('_').starts_with("cu")).map(str::to_owned).collect())
}
