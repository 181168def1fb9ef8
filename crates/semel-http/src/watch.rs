//! Ends a connection whose client neither asks nor reads.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;

use crate::serve::{BUFFER, PATIENCE};

/// Whether a connection has moved of late. A request holds one while the client is waiting for us.
pub(crate) type Moved = Arc<AtomicBool>;

/// Ends once a connection has not moved for [`PATIENCE`], and not because of us.
pub(crate) async fn stuck(moved: Moved) {
    loop {
        let was_waiting = Arc::strong_count(&moved) > 1;
        tokio::time::sleep(PATIENCE).await;
        if !(moved.swap(false, Relaxed) || was_waiting) {
            return;
        }
    }
}

pub(crate) fn mark(moved: &Weak<AtomicBool>) -> Option<Moved> {
    moved.upgrade().inspect(|moved| moved.store(true, Relaxed))
}

/// A response's body in pieces, so that a slow reader is seen to move.
pub(crate) struct Watched {
    body: Body,
    rest: Bytes,
    moved: Weak<AtomicBool>,
    waiting: Option<Moved>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Watched {
    pub(crate) fn new(
        body: Body,
        moved: Weak<AtomicBool>,
        place: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self { body, rest: Bytes::new(), moved, waiting: None, _place: place }
    }
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.waiting = mark(&self.moved);
        if self.rest.is_empty() {
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)?) else {
                return Poll::Ready(None);
            };
            self.rest = frame.into_data().unwrap_or_default();
        }
        self.waiting = None;
        let length = self.rest.len().min(BUFFER);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |size| SizeHint::with_exact(size + self.rest.len() as u64))
    }
}
