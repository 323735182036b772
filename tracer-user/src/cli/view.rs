//! `gputrace view`: opens saved runs in the terminal UI.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use super::source::{Source, Suppress};
use crate::tui::{self, Tui};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    suppress: Suppress,
    #[command(flatten)]
    look: tui::Look,
    #[command(flatten)]
    source: Source,
}

pub fn view(options: &Options) -> Result<()> {
    let ui = tui::Options { suppressions: options.suppress.load()?, look: options.look, ..tui::Options::default() };
    let recording = options.source.load()?;
    ensure!(io::stdout().is_terminal(), "standard output is not a terminal. For text, use gputrace report");
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (on_quit, quit) = oneshot::channel();
        let _ui = Tui::view(recording, ui, move || _ = on_quit.send(())).context("cannot start the terminal UI")?;
        tokio::select! {
            _ = quit => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Ok(())
    })
}
