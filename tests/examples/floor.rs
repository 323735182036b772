//! The benchmark's floor: empty programs on the sites that gputrace would choose.
//!
//! `floor PID FILE SYMBOL...` prints `live` once they are attached, and stays until it is ended. A function gets a
//! return probe only if gputrace gives it one. Further files can follow with their symbols, each by a path with a slash.
//! Of a file with no symbol, every CUDA function is probed.

use std::fs::File;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use bytemuck::Zeroable;
use gputrace::probes::{Links, Options, Program, Tracer};
use gputrace::symbols::Elf;
use gputrace::target::Pid;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [pid, files @ ..] = &arguments[..] else { bail!("usage: floor PID FILE SYMBOL...") };
    let (mut tracer, _ring) = Tracer::load(Options::default())?;
    let mut links = Links::default();
    for file in files.chunk_by(|_, next| !next.contains('/')) {
        links.append(attach(&mut tracer, Pid(pid.parse()?), &file[0], &file[1..])?);
    }
    println!("live");
    loop {
        thread::park();
    }
}

fn attach(tracer: &mut Tracer, pid: Pid, path: &str, symbols: &[String]) -> Result<Links> {
    let elf = Elf::open(File::open(path)?, path)?;
    // With `host` set, the tracer would also watch system calls, which is no part of the floor.
    let survey = gputrace::probes::ProbePlan::of(&elf, &Options { host: true, ..Options::default() });
    let named = |symbol: &String| {
        let site = survey.sites.iter().chain(&survey.host_sites).find(|site| site.symbols.contains(symbol));
        site.filter(|site| site.probe_address().is_some()).with_context(|| format!("{path} has no {symbol} to probe"))
    };
    let sites: Vec<_> = if symbols.is_empty() {
        survey.sites.iter().collect()
    } else {
        symbols.iter().map(named).collect::<Result<_>>()?
    };
    let mut links = Links::default();
    for program in [Program::EmptyEntry, Program::EmptyReturn] {
        let sites = sites.iter().filter(|site| program == Program::EmptyEntry || site.row.needs_return());
        let points: Vec<_> = sites.filter_map(|site| Some((site.probe_address()?, Zeroable::zeroed()))).collect();
        links.append(tracer.programs.attach(program, &elf, pid, &points)?);
    }
    Ok(links)
}
