use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::RETRY_AFTER;
use axum::http::{Request, StatusCode, Version};
use axum::response::IntoResponse;
use axum::serve::Listener;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;

use crate::coalesced::Coalesced;
use crate::watch::{self, Moved, Watched};

/// How long a client may take over a request's head, or leave a response unread.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// The most that is buffered for one connection, which also bounds a request's head.
pub(crate) const BUFFER: usize = 64 << 10;
const STREAMS: u32 = 256;

/// Answers HTTP/1 and plain HTTP/2 until `stop` is ready, and then finishes the requests under way.
///
/// Past `connections`, a new client waits in the system's backlog. HTTP/2 carries many requests on
/// one, so as many of those may be open, and the next gets 429.
pub async fn serve(
    mut listener: impl Listener,
    routes: Router,
    connections: usize,
    stop: impl Future<Output = ()>,
) {
    let [room, streams] = [(); 2].map(|()| Arc::new(Semaphore::new(connections)));
    // Without this, axum would build the routes again for each request.
    let routes = TowerToHyperService::new(routes.with_state::<()>(()));
    let (mut http, open) = (auto::Builder::new(TokioExecutor::new()), GracefulShutdown::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER);
    http.http2()
        .max_concurrent_streams(STREAMS)
        .max_send_buf_size(BUFFER)
        .initial_connection_window_size(2 * BUFFER as u32);
    let mut stop = pin!(stop);
    loop {
        let accept = async { (room.clone().acquire_owned().await, listener.accept().await.0) };
        let (place, stream) = tokio::select! {
            accepted = accept => accepted,
            () = &mut stop => break,
        };
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(PATIENCE));
        let moved = Moved::default();
        let (routes, streams, watched) = (routes.clone(), streams.clone(), Arc::downgrade(&moved));
        let service = service_fn(move |request: Request<_>| {
            let place =
                (request.version() == Version::HTTP_2).then(|| streams.clone().try_acquire_owned());
            let answer = place.transpose().map(|place| (place, routes.call(request)));
            let (waiting, watched) = (watch::mark(&watched), watched.clone());
            async move {
                let (place, response) = match answer {
                    Ok((place, answer)) => (place, answer.await?),
                    Err(_) => (
                        None,
                        (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")]).into_response(),
                    ),
                };
                drop(waiting);
                Ok::<_, Infallible>(response.map(|body| Watched::new(body, watched, place)))
            }
        });
        let connection = open.watch(
            http.serve_connection(TokioIo::new(Coalesced(Box::pin(stream))), service).into_owned(),
        );
        tokio::spawn(async move {
            let _place = place;
            tokio::select! {
                _ = connection => {}
                () = watch::stuck(moved) => {}
            }
        });
    }
    drop(listener);
    open.shutdown().await;
}
