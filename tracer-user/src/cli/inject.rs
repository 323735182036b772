//! The options of `run` that load a helper library into the command.

use std::{
    ffi::OsString,
    path::{self, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;

use super::say;
use crate::{
    collect::event::Note,
    samplers::cupti::{self, Helpers},
    session::Session,
    target::{
        Invoker,
        helpers::{self, Helper},
    },
};

#[derive(Args)]
pub struct Inject {
    /// Load a small helper into the command, to see NVTX ranges where the compiler has inlined NVTX
    #[arg(long)]
    nvtx: bool,
    /// Load a small helper into the command, to time kernels and copies on the GPU with CUPTI. Unverified on hardware
    #[arg(long, conflicts_with = "sampled")]
    gpu_timing: bool,
    /// The CUPTI library [default: the one that goes with the command's CUDA runtime]
    #[arg(long, value_name = "PATH", requires = "gpu_timing")]
    cupti_lib: Option<PathBuf>,
}

/// Helpers that are ready to be loaded.
#[derive(Default)]
pub struct Injection {
    /// What the command needs added to its environment.
    pub environment: Vec<(&'static str, OsString)>,
    gpu_timing: bool,
    listener: Option<Helpers>,
    notes: Vec<String>,
}

impl Inject {
    /// Puts the helpers where the command can load them. `user` is the command's user, if that is not gputrace's own.
    pub fn prepare(&self, user: Option<&Invoker>) -> Result<Injection> {
        let mut injection = Injection { gpu_timing: self.gpu_timing, ..Injection::default() };
        if self.nvtx {
            injection.add(&helpers::NVTX, user, "Inlined NVTX ranges are not seen")?;
        }
        if self.gpu_timing && injection.add(&helpers::CUPTI, user, "There is no GPU timing")? {
            let listener = Helpers::listen().context("cannot open a socket for --gpu-timing")?;
            injection.environment.push((cupti::SOCKET_VARIABLE, listener.address().into()));
            injection.listener = Some(listener);
            if let Some(library) = &self.cupti_lib {
                // The command may change its folder. A bare name that is no file here is left to the loader.
                let library = if library.exists() { path::absolute(library)? } else { library.clone() };
                injection.environment.push((cupti::LIBRARY_VARIABLE, library.into()));
            }
        }
        Ok(injection)
    }
}

impl Injection {
    /// Arranges for a helper to be loaded, unless another tool has its variable. Returns whether it will be.
    fn add(&mut self, helper: &Helper, user: Option<&Invoker>, otherwise: &str) -> Result<bool> {
        if let Some(rival) = helper.rival() {
            let (variable, rival) = (helper.variable, rival.display());
            self.notes.push(format!("{otherwise}: {variable} is taken by {rival}. Unset it to use gputrace's helper."));
            return Ok(false);
        }
        self.environment.push((helper.variable, helper.place(user)?.into()));
        Ok(true)
    }

    pub fn hand_to(self, session: &mut Session) {
        if self.gpu_timing {
            session.time_gpu(self.listener);
        }
        for text in self.notes {
            say(&text);
            session.note(Note { text, missed_calls: false });
        }
    }
}
