use futures_util::future::BoxFuture;
use semel_core::Step;
use semel_core::machine::Attention;

use crate::{FailureView, Runner, RunnerError, WaitView};

type Fetch<'a, T> =
    Box<dyn Fn(Option<&T>) -> BoxFuture<'a, Result<Vec<T>, RunnerError>> + Send + Sync + 'a>;

/// Walks one of a runner's listings a page at a time, so that its length costs no memory.
pub struct Listing<'a, T> {
    fetch: Fetch<'a, T>,
    last: Option<T>,
}

impl<'a> Listing<'a, Step> {
    /// The steps after a position.
    pub fn steps(runner: &'a dyn Runner, after: u64) -> Self {
        Self::new(Box::new(move |last| runner.steps(last.map_or(after, |step| step.position))))
    }
}

impl<'a> Listing<'a, WaitView> {
    /// The waits on a list.
    pub fn waits(runner: &'a dyn Runner, list: Attention) -> Self {
        Self::new(Box::new(move |last| runner.waits(list, last.map(|wait| wait.id))))
    }
}

impl<'a> Listing<'a, FailureView> {
    /// The failed and stalled activations.
    pub fn failures(runner: &'a dyn Runner) -> Self {
        Self::new(Box::new(move |last| runner.failures(last.map(|failure| failure.id))))
    }

    /// Retries each of them, and says how many that was.
    pub async fn retry_all(runner: &'a dyn Runner, fresh: bool) -> Result<u64, RunnerError> {
        let (mut failures, mut retried) = (Self::failures(runner), 0);
        while let Some(page) = failures.next_page().await? {
            for failure in page {
                runner.retry(failure.id, fresh).await?;
                retried += 1;
            }
        }
        Ok(retried)
    }
}

impl<'a, T: Clone> Listing<'a, T> {
    fn new(fetch: Fetch<'a, T>) -> Self {
        Self { fetch, last: None }
    }

    /// The next page, or `None` if there is no more for now.
    pub async fn next_page(&mut self) -> Result<Option<Vec<T>>, RunnerError> {
        let page = (self.fetch)(self.last.as_ref()).await?;
        let Some(last) = page.last() else { return Ok(None) };
        self.last = Some(last.clone());
        Ok(Some(page))
    }

    /// All the pages as one.
    pub async fn all(mut self) -> Result<Vec<T>, RunnerError> {
        let mut all = Vec::new();
        while let Some(page) = self.next_page().await? {
            all.extend(page);
        }
        Ok(all)
    }
}
