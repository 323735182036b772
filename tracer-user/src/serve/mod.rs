//! `--listen`: serves the run's figures to Prometheus, on a thread of its own.

pub(crate) mod exposition;
mod handles;
mod http;
pub(crate) mod jobs;
pub(crate) mod metrics;
mod tensors;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::Context;
use tokio::sync::{Semaphore, oneshot};

use crate::{
    model::Recording,
    mutex::lock,
    report::{Report, StackCache, Suppressions},
};

const MAX_CONNECTIONS: usize = 32;
/// How long a client has to send its request and to read the answer.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Parses the value of `--listen`. A port alone, with or without a colon, is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let on_loopback =
        text.strip_prefix(':').unwrap_or(text).parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let address = on_loopback.or_else(|| text.to_socket_addrs().ok()?.next());
    address.ok_or("give a port, such as 9400, or an address and a port, such as 0.0.0.0:9400".into())
}

pub(crate) fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}. Give --listen another port"))
}

/// Serves until it is dropped.
pub struct Server {
    _stop: oneshot::Sender<()>,
}

impl Server {
    pub fn start(
        listener: TcpListener,
        recording: Arc<Mutex<Recording>>,
        suppressions: Suppressions,
    ) -> io::Result<Self> {
        let stacks = Mutex::new(StackCache::new(suppressions));
        Self::serving(listener, move || {
            let mut stacks = lock(&stacks);
            let report = Report::live(&lock(&recording), &mut stacks);
            metrics::page(&report).to_string()
        })
    }

    /// Answers each scrape with what `page` returns.
    pub(crate) fn serving(
        listener: TcpListener,
        page: impl Fn() -> String + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (_stop, stopped) = oneshot::channel();
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        runtime.spawn(accept(listener, Arc::new(page)));
        thread::Builder::new().name("metrics".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { _stop })
    }
}

async fn accept(listener: tokio::net::TcpListener, page: Arc<dyn Fn() -> String + Send + Sync>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Accepting fails when there is no free descriptor, so wait before trying again.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let page = page.clone();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(TIMEOUT, http::answer(stream, &*page)).await;
            drop(place);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_on_loopback_unless_it_says_otherwise() {
        for (text, expected) in [
            ("9400", "127.0.0.1:9400"),
            (":9400", "127.0.0.1:9400"),
            ("0.0.0.0:1", "0.0.0.0:1"),
            ("[::1]:2", "[::1]:2"),
        ] {
            assert_eq!(address(text).map(|address| address.to_string()), Ok(expected.into()));
        }
        assert!(["", "70000", "127.0.0.1"].into_iter().all(|text| address(text).is_err()));
    }
}
