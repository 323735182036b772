//! The abstract Unix socket through which a helper sends the descriptor of the memory that it shares. Nothing
//! here blocks.

use std::{
    collections::VecDeque,
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

use crate::{
    sys::fd::{peer_pid, receive_file},
    target::Pid,
};

/// The most connections that are kept until their process is traced. Past that, the oldest is closed.
const MAX_WAITING: usize = 512;

pub struct Socket {
    pub name: String,
    listener: UnixListener,
    waiting: VecDeque<(Pid, UnixStream)>,
}

/// Fails unless a file is memory of this size that cannot shrink. A mapping of any other file can fault, and reading it can
/// block.
pub fn require_sealed(file: &File, bytes: u64) -> anyhow::Result<()> {
    let is_sealed = rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(rustix::fs::SealFlags::SHRINK));
    let is_memory = is_sealed && rustix::fs::fstatfs(file)?.f_type == libc::TMPFS_MAGIC;
    anyhow::ensure!(is_memory && file.metadata()?.len() == bytes, "it is not sealed memory of the right size");
    Ok(())
}

impl Socket {
    pub fn bind() -> io::Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        let name = format!("gputrace-{:016x}-{user}", RandomState::new().hash_one(std::process::id()));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { name, listener, waiting: VecDeque::new() })
    }

    /// Returns the descriptors that traced processes have sent. Anyone can connect, so nothing is taken from other
    /// processes.
    pub fn receive<T>(&mut self, traced: impl Fn(Pid) -> Option<T>) -> Vec<(Pid, T, File)> {
        let mut files = Vec::new();
        let accepted = self.listener.incoming().take(MAX_WAITING).map_while(Result::ok);
        self.waiting.extend(accepted.filter_map(|stream| Some((Pid(peer_pid(&stream)?), stream))));
        self.waiting.retain(|(pid, stream)| {
            let Some(process) = traced(*pid) else { return true };
            match receive_file(stream) {
                Ok(file) => files.extend(file.map(|file| (*pid, process, file))),
                Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
            }
            false
        });
        self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING));
        files
    }

    /// The processes that have connected, and from which nothing has been taken.
    pub fn waiting(&self) -> impl Iterator<Item = Pid> {
        self.waiting.iter().map(|(pid, _)| *pid)
    }
}
