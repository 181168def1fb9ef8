use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::header::RETRY_AFTER;
use axum::http::{Request, StatusCode, Version};
use axum::response::IntoResponse;
use axum::serve::Listener;
use http_body_util::BodyExt;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;

use crate::coalesced::Coalesced;

/// How long a client may take over a request's head, or leave a response unread.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most that is buffered for one connection, which also bounds a request's head.
const BUFFER: usize = 64 << 10;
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
        let used = Arc::new(AtomicBool::new(false));
        let (routes, streams, watched) = (routes.clone(), streams.clone(), Arc::downgrade(&used));
        let service = service_fn(move |request: Request<_>| {
            let place =
                (request.version() == Version::HTTP_2).then(|| streams.clone().try_acquire_owned());
            let answer = place.transpose().map(|place| (place, routes.call(request)));
            let in_use = watched.upgrade().inspect(|used| used.store(true, Relaxed));
            async move {
                let Ok((place, answer)) = answer else {
                    return Ok(
                        (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")]).into_response()
                    );
                };
                answer.await.map(|response| response.map(|body| holding(body, (place, in_use))))
            }
        });
        let connection = open.watch(
            http.serve_connection(TokioIo::new(Coalesced(Box::pin(stream))), service).into_owned(),
        );
        tokio::spawn(async move {
            let _place = place;
            tokio::select! {
                _ = connection => {}
                () = idle(used) => {}
            }
        });
    }
    drop(listener);
    open.shutdown().await;
}

/// Keeps something for as long as a streamed body lasts.
fn holding(body: Body, held: impl Send + 'static) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::new(body.map_err(move |error| (&held, error).1))
}

/// Ends once a connection has gone for [`PATIENCE`] with no request. Each open one holds `used`.
async fn idle(used: Arc<AtomicBool>) {
    loop {
        let was_open = Arc::strong_count(&used) > 1;
        tokio::time::sleep(PATIENCE).await;
        if !(used.swap(false, Relaxed) || was_open) {
            return;
        }
    }
}
