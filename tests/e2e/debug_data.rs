//! Debug data in every layout that compilers and packagers produce. gdb's backtrace is the right answer.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{Cuda, Program, standins, tool, toolkit, workloads};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{self, Report, Tracer, frames, rows, text};

/// Shell functions from which each layout's recipe makes `./app`. The folder `debug` becomes `/usr/lib/debug`.
const TOOLS: &str = r#"
set -e
mkdir debug
build() {
    compiler=$1 && shift
    $compiler -O2 -g -D_GNU_SOURCE -isystem "$INCLUDE" "$@" -DOTHER_UNIT -c "$SOURCE" -o other.o
    $compiler -O2 -g -D_GNU_SOURCE -isystem "$INCLUDE" "$@" -c "$SOURCE" -o app.o
    $compiler -O2 -g -Wl,--build-id other.o app.o "$RUNTIME" $LINK -o app
}
by_id() {
    id=$(readelf -n "$1" | sed -n 's/.*Build ID: \(..\)/\1\//p')
    mkdir -p "debug/.build-id/${id%/*}" && echo "debug/.build-id/$id.debug"
}
strip_to() { mkdir -p "$(dirname "$1")" && objcopy --only-keep-debug app "$1" && strip app; }
link_to() { strip_to "$1" && objcopy --add-gnu-debuglink="$1" app; }
share() { mkdir -p "$(dirname "$1")" && cp app twin && cp app before_dwz && dwz -m "$@" app twin; }
"#;

/// Prints `[function, file, line]` for each frame from the caller of `cudaMalloc` to `main`.
const BACKTRACE: &str = "python
import json
frames, frame = [], gdb.newest_frame()
while frame := frame.older():
    line = frame.find_sal()
    frames.append([frame.name(), line.symtab and line.symtab.fullname(), line.line or None])
print('frames:', json.dumps(frames))";

struct Layout {
    recipe: &'static str,
    dir: TempDir,
}

impl Layout {
    fn build(recipe: &'static str) -> Result<Self> {
        let (dir, mut shell) = (harness::scratch()?, Command::new("sh"));
        shell.arg("-c").arg(format!("{TOOLS}{}", recipe.replace(" && ", "\n"))).current_dir(&dir);
        shell.env("SOURCE", workloads::source("inlined_callers.c")).env("LINK", "");
        shell.env("INCLUDE", toolkit(Cuda::V13)?.include).env("RUNTIME", standins(Cuda::V13)?.runtime);
        tool::run(&mut shell).context(recipe)?;
        Ok(Self { recipe, dir })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A command whose `/usr/lib/debug` is this layout's. gputrace's own is not, so it must look in the target's root.
    fn confined(&self, command: &Path) -> Result<Program> {
        let script = r#"mount --bind "$0" /usr/lib/debug && exec "$@""#;
        let unshare = Program::new("unshare").args(["--mount", "sh", "-c", script]).arg(self.file("debug"));
        Ok(unshare.arg(command).library_dir(&standins(Cuda::V13)?.dir))
    }

    fn gdb_frames(&self, program: &str) -> Result<Vec<Value>> {
        let script = self.file("backtrace.gdb");
        std::fs::write(&script, format!("set breakpoint pending on\nbreak cudaMalloc\nrun\n{BACKTRACE}\nend\n"))?;
        let gdb = self.confined(Path::new("gdb"))?.env("DEBUGINFOD_URLS", "").args(["-batch", "-nx", "-x"]);
        let printed = tool::run(&mut gdb.arg(script).arg(self.file(program)).command()).context(self.recipe)?;
        let frames = printed.lines().find_map(|line| line.strip_prefix("frames:")).context(printed.clone())?;
        Ok(up_to_main(rows(&serde_json::from_str(frames)?).iter().map(|frame| [0, 1, 2].map(|at| &frame[at]))))
    }
}

/// Functions are compared without their parameters, which gdb leaves out.
fn up_to_main<'a>(frames: impl Iterator<Item = [&'a Value; 3]>) -> Vec<Value> {
    let mut kept = Vec::new();
    for [function, file, line] in frames {
        let function = function.as_str().and_then(|name| name.split('(').next());
        kept.push(json!([function, file, line]));
        if function == Some("main") {
            break;
        }
    }
    kept
}

/// Traces the programs together, and returns the frames of each one's leak.
fn trace(layouts: &[Layout]) -> Result<(Vec<Vec<Value>>, Report)> {
    let mut running = layouts.iter().map(|it| it.confined(&it.file("app"))?.spawn()).collect::<Result<Vec<_>>>()?;
    let pids: Vec<_> = running.iter().map(|workload| workload.pid()).collect();
    let tracer = Tracer::attach(&pids, &[])?;
    running.iter_mut().try_for_each(harness::work)?;
    let report = tracer.stop()?.report;
    let stack = |pid: &u32| {
        let leak = report.leaks().iter().find(|leak| leak["pid"] == *pid).expect("each has a leak");
        up_to_main(frames(leak).iter().map(|frame| ["function", "file", "line"].map(|name| &frame[name])))
    };
    Ok((pids.iter().map(stack).collect(), report))
}

fn build_all(recipes: &[&'static str]) -> Result<Vec<Layout>> {
    recipes.iter().copied().map(Layout::build).collect()
}

fn names(frames: &[Value]) -> Vec<&str> {
    frames.iter().map(|frame| frame[0].as_str().unwrap_or("?")).collect()
}

const WHOLE: [&str; 4] = ["inner_caller", "outer_caller", "holder", "main"];

/// gdb reads `reference`, and must find `functions` there.
fn assert_as_gdb(recipes: &[&'static str], reference: &str, functions: &[&str]) -> Result<()> {
    let layouts = build_all(recipes)?;
    let (stacks, report) = trace(&layouts)?;
    for (layout, stack) in layouts.iter().zip(stacks) {
        assert_eq!(stack, layout.gdb_frames(reference)?, "{}", layout.recipe);
        assert_eq!(names(&stack), functions, "{}", layout.recipe);
    }
    assert!(!report.notes("Debug data"), "{}", report["quality"]);
    Ok(())
}

#[test]
fn in_the_program_itself() -> Result<()> {
    let recipes = [
        "build clang && objcopy --remove-section=.debug_aranges app",
        "LINK=-flto && build gcc -flto",
        "build gcc && objcopy --compress-debug-sections=zlib app",
        "build gcc && objcopy --compress-debug-sections=zlib-gnu app",
        "build gcc && objcopy --compress-debug-sections=zstd app",
    ];
    assert_as_gdb(&recipes, "app", &WHOLE)
}

#[test]
fn in_dwo_files() -> Result<()> {
    let recipes = [
        "build gcc -gsplit-dwarf -gdwarf-4",
        "build gcc -gsplit-dwarf -gdwarf-5 -gz",
        "build clang -gsplit-dwarf -gdwarf-4",
        "build clang -gsplit-dwarf -gdwarf-5",
        "build clang -gsplit-dwarf=single",
        "build gcc -gsplit-dwarf -fdebug-prefix-map=$PWD=.",
        "build gcc -gsplit-dwarf && link_to app.debug",
    ];
    assert_as_gdb(&recipes, "app", &WHOLE)
}

#[test]
fn in_dwp_files() -> Result<()> {
    let recipes = [
        "build gcc -gsplit-dwarf -gdwarf-4 && dwp -e app && rm *.dwo",
        "build clang -gsplit-dwarf -gdwarf-4 && llvm-dwp *.dwo -o app.dwp && rm *.dwo",
        "build gcc -gsplit-dwarf -gdwarf-4 && dwp -e app && rm *.dwo && link_to app.debug",
    ];
    assert_as_gdb(&recipes, "app", &WHOLE)
}

#[test]
fn in_a_separate_file() -> Result<()> {
    let recipes = [
        "build gcc && link_to app.debug",
        "build gcc && link_to .debug/app",
        "build gcc && objcopy --remove-section=.note.gnu.build-id app && link_to debug$PWD/app.debug",
        "build gcc && strip_to $(by_id app)",
    ];
    assert_as_gdb(&recipes, "app", &WHOLE)
}

/// The second is Debian's way, and the third Fedora's.
#[test]
fn shared_by_dwz() -> Result<()> {
    let recipes = [
        "build gcc && share common -r",
        "build gcc && share debug/.dwz/all -M /usr/lib/debug/.dwz/all && strip_to $(by_id app) \
         && objcopy --compress-debug-sections $(by_id app)",
        "build gcc && share debug/.dwz/all -M ../../../.dwz/all && strip_to debug/opt/tools/bin/app.debug \
         && ln -s ../../opt/tools/bin/app.debug $(by_id app)",
        "build gcc && share common -M /nowhere/common && mv common $(by_id common)",
    ];
    assert_as_gdb(&recipes, "app", &WHOLE)
}

/// Not every gdb reads these, and gdb 13 crashes on a DWARF 5 package. So it is given the same code with its debug data
/// in place.
#[test]
fn in_layouts_that_are_newer_than_gdb() -> Result<()> {
    let recipes = [
        "build gcc && share common -r --dwarf-5 && mv before_dwz plain",
        "build gcc -xc++ && mv app plain && build gcc -xc++ -gsplit-dwarf -gdwarf-5 -fdebug-types-section",
        "build gcc && mv app plain && build gcc -gsplit-dwarf -gdwarf-5 && llvm-dwp *.dwo -o app.dwp && rm *.dwo",
        "build clang && mv app plain && build clang -gsplit-dwarf -gdwarf-5 && llvm-dwp *.dwo -o app.dwp && rm *.dwo",
    ];
    assert_as_gdb(&recipes, "plain", &WHOLE)
}

#[test]
fn in_mini_debug_info() -> Result<()> {
    let recipe = "build gcc && strip_to mini && objcopy --strip-debug mini && xz mini \
                  && objcopy --add-section .gnu_debugdata=mini.xz app";
    assert_as_gdb(&[recipe], "app", &["holder", "main"])
}

#[test]
fn what_is_missing_is_said_and_no_line_goes_to_the_wrong_function() -> Result<()> {
    let cases = [
        ("build gcc -gsplit-dwarf && rm app.dwo", "app.dwo was not found"),
        ("build gcc -gsplit-dwarf && mv app old && build gcc -gsplit-dwarf -DEDITED && mv old app", "app.dwo was not"),
        // The link could only be followed by way of the root of whoever follows it.
        ("build gcc -gsplit-dwarf && mv app.dwo hidden && ln -s /proc/self/root$PWD/hidden app.dwo", "app.dwo was"),
        (
            "build gcc && objcopy --only-keep-debug app gone && objcopy -g --add-gnu-debuglink=gone app && rm gone",
            "gone was",
        ),
        ("build gcc && echo damaged >text && objcopy --update-section .debug_info=text app", "is damaged"),
        ("build gcc && share common -r && rm common", "common was not found"),
    ];
    let layouts = build_all(&cases.map(|(recipe, _)| recipe))?;
    let (stacks, report) = trace(&layouts)?;
    let whole = layouts[cases.len() - 1].gdb_frames("before_dwz")?;
    for ((layout, stack), (recipe, words)) in layouts.iter().zip(stacks).zip(cases) {
        let start = format!("Debug data of {} ", layout.file("app").display());
        let notes: Vec<_> =
            rows(&report["quality"]["notes"]).iter().filter(|it| text(it).starts_with(&start)).collect();
        assert!(notes.len() == 1 && text(notes[0]).contains(words), "{recipe}: {notes:?}");
        assert!(names(&stack).ends_with(&["holder", "main"]), "{recipe}: {stack:?}");
        let is_right = |frame: &Value| frame[0].is_null() || frame[2].is_null() || whole.contains(frame);
        assert!(stack.iter().all(is_right), "{recipe}: {stack:?}");
    }
    report.assert_complete();
    Ok(())
}
