use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;

/// How long a client may take over a request's head, or leave a response unread.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most that is buffered for one connection, which also bounds a request's head.
const BUFFER: usize = 64 << 10;

/// Answers requests until `stop` is ready, and then finishes those under way.
///
/// Past `connections`, a new client waits in the system's backlog.
pub async fn serve(
    mut listener: impl Listener,
    routes: Router,
    connections: usize,
    stop: impl Future<Output = ()>,
) {
    let (room, open) = (Arc::new(Semaphore::new(connections)), GracefulShutdown::new());
    // Without this, axum would build the routes again for each request.
    let routes = routes.with_state(());
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER);
    let mut stop = pin!(stop);
    loop {
        let accept = async { (room.clone().acquire_owned().await, listener.accept().await.0) };
        let (place, stream) = tokio::select! {
            accepted = accept => accepted,
            () = &mut stop => break,
        };
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(PATIENCE));
        let service = TowerToHyperService::new(routes.clone());
        let connection = open.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service));
        tokio::spawn(async move { (connection.await.ok(), place) });
    }
    drop(listener);
    open.shutdown().await;
}
