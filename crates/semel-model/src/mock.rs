use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use semel_core::ModelCall;

use crate::fault::Fault;
use crate::transport::Paid;
use crate::{Message, Reply, Request};

type Respond = dyn Fn(&Request<'_>) -> Result<Reply, (u16, String)> + Send + Sync;

/// A model in this process, for tests and demonstrations. Its replies go through the same limiter,
/// budgets and journal as a provider's. Clones share the count of calls.
#[derive(Clone)]
pub struct Mock {
    respond: Arc<Respond>,
    delay: Duration,
    calls: Arc<AtomicU64>,
}

impl Mock {
    /// A model that answers with this function.
    pub fn new(respond: impl Fn(&Request<'_>) -> Reply + Send + Sync + 'static) -> Self {
        Self::fallible(move |request| Ok(respond(request)))
    }

    /// A model that can also fail as a provider does, with an HTTP status and a body.
    pub fn fallible(
        respond: impl Fn(&Request<'_>) -> Result<Reply, (u16, String)> + Send + Sync + 'static,
    ) -> Self {
        Self { respond: Arc::new(respond), delay: Duration::ZERO, calls: Arc::default() }
    }

    /// A model that gives these replies, in order, in every turn. Past the end it repeats the last.
    pub fn script(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies: Vec<_> = replies.into_iter().collect();
        Self::new(move |request| {
            replies.get(request.replies_in_turn()).or(replies.last()).cloned().unwrap_or_default()
        })
    }

    /// Makes each reply take this long.
    #[must_use]
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// How many requests it has been sent. A reply from the journal is not one.
    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    pub(crate) async fn send(
        &self,
        request: &Request<'_>,
        watched: Option<&ModelCall<'_>>,
    ) -> Result<Paid, Fault> {
        self.calls.fetch_add(1, Relaxed);
        let slowly = watched.filter(|_| !self.delay.is_zero());
        if slowly.is_none() && !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        let reply = (self.respond)(request)
            .map_err(|(status, body)| Fault::of_response(status, &Default::default(), &body))?;
        match (slowly, watched) {
            (Some(call), _) => write_slowly(&reply.text, self.delay, call).await,
            (_, Some(call)) => call.delta(&reply.text),
            _ => {}
        }
        let body = serde_json::to_string(&reply).expect("a reply can always be written");
        let request_bytes =
            request.instructions.len() + request.messages.iter().map(size).sum::<usize>();
        Ok(Paid::new(body, request_bytes, (None, None)))
    }
}

/// Spreads some text over a time, in a piece for about every 100 ms of it.
async fn write_slowly(text: &str, time: Duration, call: &ModelCall<'_>) {
    let (start, words) =
        (tokio::time::Instant::now(), text.split_inclusive(' ').collect::<Vec<_>>());
    let count = (time.as_millis() / 100).clamp(1, words.len().max(1) as u128) as usize;
    for piece in 0..count {
        call.delta(&words[words.len() * piece / count..words.len() * (piece + 1) / count].concat());
        tokio::time::sleep_until(start + time * (piece + 1) as u32 / count as u32).await;
    }
}

fn size(message: &Message) -> usize {
    match message {
        Message::User(text) | Message::Correction(text) | Message::Aside(text) => text.len(),
        Message::Assistant(reply) => {
            reply.text.len() + reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>()
        }
        Message::Results(results) => results.iter().map(|result| result.content.len()).sum(),
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mock").field("calls", &self.calls()).finish_non_exhaustive()
    }
}
