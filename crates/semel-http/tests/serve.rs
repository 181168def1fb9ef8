//! Which clients lose their connection, on virtual time.

use std::time::Duration;

use axum::routing::get;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{sleep, timeout};

const LARGE: usize = 1 << 20;
const LONG: Duration = Duration::from_secs(600);

struct Once(Option<DuplexStream>);

impl axum::serve::Listener for Once {
    type Io = DuplexStream;
    type Addr = ();

    async fn accept(&mut self) -> (DuplexStream, ()) {
        match self.0.take() {
            Some(stream) => (stream, ()),
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

async fn connect(request: &str) -> DuplexStream {
    let routes = axum::Router::new()
        .route("/slow", get(async || (sleep(LONG).await, "late").1))
        .route("/large", get(async || "x".repeat(LARGE)));
    let (mut client, server) = tokio::io::duplex(4096);
    tokio::spawn(semel_http::serve(Once(Some(server)), routes, 4, std::future::pending()));
    client.write_all(request.as_bytes()).await.unwrap();
    client
}

#[tokio::test(start_paused = true)]
async fn a_client_that_asks_nothing_is_dropped() {
    for start in ["", "GET /slow HT", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        let closed =
            timeout(LONG / 9, connect(start).await.read_to_end(&mut Vec::new())).await.is_ok();
        assert!(closed, "{start:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_and_a_slow_reader_are_not() {
    let mut answer = String::new();
    connect("GET /slow HTTP/1.0\r\n\r\n").await.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("late"));

    let (mut client, mut total) = (connect("GET /large HTTP/1.0\r\n\r\n").await, 0);
    while let count @ 1.. = client.read(&mut [0; 4096]).await.unwrap() {
        total += count;
        sleep(Duration::from_millis(500)).await;
    }
    assert!(total > LARGE);
}
