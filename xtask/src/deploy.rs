//! `deploy-check`: checks the unit and the DaemonSet in `monitoring/`, and runs the image with podman and runc.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use gputrace_testkit::namespace::Namespace;
use gputrace_testkit::{Program, hazards, kubernetes_validate, tool};

use crate::{cargo, privilege, shell, system, test};

const TIMEOUT: Duration = Duration::from_secs(60);
const CONTAINER: &str = "tracer";

#[derive(clap::Args)]
pub struct Options {
    /// The built gputrace, given by the unprivileged half of this task to the other
    #[arg(long, hide = true)]
    built: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let Some(gputrace) = &options.built else {
        system::require(&[system::DOWNLOADS, system::COMPILERS, system::CONTAINERS])?;
        let gputrace = cargo::gputrace_in(&cargo::build(&["--package", "gputrace", "--bins"])?)?;
        hazards::job()?;
        kubernetes_validate()?;
        let again = Program::new(env::current_exe()?).args(["deploy-check", "--built"]).arg(&gputrace);
        privilege::obtain("run containers")?;
        return shell::run(&mut privilege::as_root(&test::for_root(&again, &gputrace)?), "the check");
    };
    let (files, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("monitoring"), tempfile::tempdir()?);
    // The unit's command must exist, so it is given as a path.
    let (unit, text) = (scratch.path().join("gputrace.service"), fs::read_to_string(files.join("gputrace.service"))?);
    fs::write(&unit, text.replace("ExecStart=gputrace", &format!("ExecStart={}", gputrace.display())))?;
    let said = Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(&unit).output()?;
    ensure!(said.status.success() && said.stderr.is_empty(), "{}", String::from_utf8_lossy(&said.stderr));
    println!("systemd accepts the unit");
    let validate = kubernetes_validate()?.args(["-m", "kubernetes_validate", "--strict"]);
    print!("{}", tool::run(&mut validate.arg(files.join("daemonset.yml")).command())?);
    build_image(gputrace, &files.join("Containerfile"), scratch.path())?;
    trace_from_container(scratch.path())
}

/// podman, with all that it keeps in `scratch`.
fn podman(scratch: &Path) -> Command {
    let mut command = Command::new("podman");
    command.arg("--root").arg(scratch.join("storage")).arg("--runroot").arg(scratch.join("state"));
    // crun refuses a machine that has controllers in both versions of cgroups, and runc does not.
    command.args(["--runtime=runc", "--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]);
    command
}

/// The base image is made of this machine's libraries, so that no registry is needed.
fn build_image(gputrace: &Path, recipe: &Path, scratch: &Path) -> Result<()> {
    let (libraries, base, context) =
        (tool::run(Command::new("ldd").arg(gputrace))?, scratch.join("base.tar"), scratch.join("context"));
    let paths = libraries.split_whitespace().filter_map(|word| word.strip_prefix('/'));
    tool::run(Command::new("tar").args(["--dereference", "--directory=/", "-cf"]).arg(&base).args(paths))?;
    tool::run(podman(scratch).arg("import").arg(&base).arg("base"))?;
    fs::create_dir(&context)?;
    tool::run(Command::new("strip").arg("-o").arg(context.join("gputrace")).arg(gputrace))?;
    tool::run(
        podman(scratch).args(["build", "--build-arg=BASE=base", "--tag=gputrace", "--file"]).args([recipe, &context]),
    )
    .map(drop)
}

/// Runs the image's own command beside a job that runs out of memory. A PID namespace stands for the host's.
fn trace_from_container(scratch: &Path) -> Result<()> {
    let (namespace, captures) = (Namespace::new()?, scratch.join("captures"));
    fs::create_dir(&captures)?;
    let mut run = podman(scratch);
    run.args(["run", "--detach", "--name", CONTAINER, "--privileged", "--network=none"]);
    // By default podman asks for limits above the caller's own, which takes `CAP_SYS_RESOURCE`. One job needs far less.
    run.args(["--ulimit=nofile=4096", "--ulimit=nproc=4096"]);
    run.arg(format!("--pid=ns:/proc/{}/ns/pid", namespace.init()?));
    tool::run(run.arg(format!("--volume={}:/var/lib/gputrace", captures.display())).arg("gputrace"))?;
    let job = hazards::job()?.args(["--ms", "5000", "--pause-us", "1000", "--then", "run-out"]);
    let (mut job, started) = (namespace.enter(&job)?.spawn()?, Instant::now());
    job.go()?;
    let log = || {
        Ok::<_, anyhow::Error>(
            String::from_utf8_lossy(&podman(scratch).args(["logs", CONTAINER]).output()?.stderr).into_owned(),
        )
    };
    while !log()?.contains("saved") && started.elapsed() < TIMEOUT {
        thread::sleep(Duration::from_millis(500));
    }
    tool::run(podman(scratch).args(["stop", CONTAINER]))?;
    let said = log()?;
    tool::run(podman(scratch).args(["rm", CONTAINER]))?;
    ensure!(
        said.contains("ran out of memory; saved") && said.contains("received SIGTERM"),
        "the container said: {said}"
    );
    ensure!(fs::read_dir(&captures)?.count() == 1 && job.finish()?.success(), "the container said: {said}");
    println!("under runc, the image has traced a job and saved its incident");
    Ok(())
}
