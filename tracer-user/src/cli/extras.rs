//! `gputrace completions` and `gputrace extras`: what an installation has besides the binary.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use rustix::fs::Mode;

use super::{arguments::Cli, ignore_closed_pipe};
use crate::{capture::draft::Draft, target::helpers};

/// Where each shell looks, under a prefix.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/gputrace"),
    (Shell::Zsh, "share/zsh/site-functions/_gputrace"),
    (Shell::Fish, "share/fish/vendor_completions.d/gputrace.fish"),
];

pub fn completions(shell: Shell) -> Result<()> {
    Ok(ignore_closed_pipe(io::stdout().write_all(&script(shell)))?)
}

pub fn extras(prefix: &Path) -> Result<()> {
    for (shell, path) in COMPLETIONS {
        write(&prefix.join(path), &script(shell))?;
    }
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    for command in command.get_subcommands().chain([&command]).filter(|command| !command.is_hide_set()) {
        let source = concat!("gputrace ", env!("CARGO_PKG_VERSION"));
        let (page, mut text) = (clap_mangen::Man::new(command.clone()).source(source), Vec::new());
        page.render(&mut text)?;
        write(&prefix.join("share/man/man1").join(page.get_filename()), &text)?;
    }
    [&helpers::NVTX, &helpers::CUPTI, &helpers::HEAP]
        .into_iter()
        .try_for_each(|helper| write(&prefix.join(helpers::INSTALLED).join(helper.file), helper.bytes))
}

fn script(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gputrace", &mut script);
    script
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    // Written over in place, a helper would crash the processes that have it loaded.
    let written = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| {
        let (mut file, mut draft) = Draft::for_path(path, Mode::from_raw_mode(0o666))?;
        file.write_all(bytes)?;
        draft.replace(&file)
    });
    written.with_context(|| format!("cannot write {}. Give a prefix that this user can write to", path.display()))
}
