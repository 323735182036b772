//! The options of `run` that load a helper library into the command.

use std::{
    env,
    ffi::OsString,
    path::{self, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;

use super::say;
use crate::{
    collect::{event::Note, preload},
    samplers::{
        cupti::{self, Helpers},
        socket::Socket,
    },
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
    /// Load a small helper into the command, to time kernels and copies on the GPU with CUPTI
    #[arg(long, conflicts_with = "sampled")]
    gpu_timing: bool,
    /// With --host, load a small helper into the command that traces the heap without a trap for each call
    #[arg(long, requires = "host", conflicts_with_all = ["sampled", "max_overhead", "entry_only"])]
    preload: bool,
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
    heap_socket: Option<Socket>,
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
        if self.preload {
            injection.preload(user)?;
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

    fn preload(&mut self, user: Option<&Invoker>) -> Result<()> {
        let path = match helpers::HEAP.place(user) {
            Ok(path) if !path.to_string_lossy().contains([':', ' ']) => path,
            placed => {
                let reason =
                    placed.map_or_else(|error| format!("{error:#}"), |path| format!("the loader cannot take {path:?}"));
                self.notes.push(format!("The heap is traced by probes: {reason}."));
                return Ok(());
            }
        };
        let socket = Socket::bind().context("cannot open a socket for --preload")?;
        // It comes last, so that an allocator which is preloaded too is called as it would be without it.
        let others = helpers::HEAP.rival().map(|others| [others.into(), ":".into()]);
        let preloads = others.into_iter().flatten().chain([path.into_os_string()]).collect();
        // AddressSanitizer would refuse to start behind a preloaded library.
        let sanitizer = ["verify_asan_link_order=0:".into(), env::var_os("ASAN_OPTIONS").unwrap_or_default()];
        self.environment.extend([
            (helpers::HEAP.variable, preloads),
            (preload::SOCKET_VARIABLE, socket.name.clone().into()),
            ("ASAN_OPTIONS", sanitizer.into_iter().collect()),
        ]);
        self.heap_socket = Some(socket);
        Ok(())
    }

    pub fn hand_to(self, session: &mut Session) {
        if self.gpu_timing {
            session.time_gpu(self.listener);
        }
        self.heap_socket.into_iter().for_each(|socket| session.preload(socket));
        for text in self.notes {
            say(&text);
            session.note(Note { text, missed_calls: false });
        }
    }
}
