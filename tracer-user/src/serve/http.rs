//! As much of HTTP as a scrape needs: one request on a connection.

use std::io;

use memchr::memmem;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_REQUEST_BYTES: usize = 16 << 10;

pub async fn answer(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    page: &(dyn Fn() -> String + Send + Sync),
) -> io::Result<()> {
    let mut request = Vec::new();
    // An empty line ends the headers. A body may follow it.
    while ["\n\r\n", "\n\n"].iter().all(|end| memmem::find(&request, end.as_bytes()).is_none()) {
        if request.len() > MAX_REQUEST_BYTES || stream.read_buf(&mut request).await? == 0 {
            return Ok(());
        }
    }
    let mut words = request.split(|byte| matches!(byte, b' ' | b'?'));
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let (status, body) = match (method, path) {
        (b"GET" | b"HEAD", b"/metrics") => ("200 OK", page()),
        (b"GET" | b"HEAD", _) => ("404 Not Found", "gputrace serves /metrics\n".into()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if method == b"HEAD" { "" } else { &body }).as_bytes()).await?;
    stream.shutdown().await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(request: &str) -> String {
        let (mut reply, runtime) = (Vec::new(), tokio::runtime::Builder::new_current_thread().build().unwrap());
        runtime.block_on(answer(tokio::io::join(request.as_bytes(), &mut reply), &|| "page".into())).unwrap();
        String::from_utf8(reply).unwrap()
    }

    #[test]
    fn head_has_the_headers_of_get() {
        let head = reply("HEAD /metrics HTTP/1.1\r\n\r\n");
        assert!(head.starts_with("HTTP/1.1 200 ") && head.contains("\r\nContent-Length: 4\r\n"), "{head}");
        assert_eq!(reply("GET /metrics?x=1 HTTP/1.0\n\n"), head + "page");
    }

    #[test]
    fn a_request_with_a_body_is_told_which_methods_there_are() {
        let reply = reply("POST /metrics HTTP/1.1\r\nContent-Length: 3\r\n\r\nx=1");
        assert!(reply.starts_with("HTTP/1.1 405 ") && reply.contains("\r\nAllow: GET, HEAD\r\n"), "{reply}");
    }
}
