use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Client, Link};
use crate::{Code, Error, EventType, Status, StepEvent};

/// A registry that always has one more page must not hold a client for ever.
const MAX_PAGES: usize = 100_000;

/// What to search for. A context must pass every filter that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// Words that must each be in its title, summary, description, tags, type, domain or author.
    pub q: Option<String>,
    /// Its type.
    #[serde(rename = "type")]
    pub context_type: Option<String>,
    /// Its domain.
    pub domain: Option<String>,
    /// Tags that it must all have, with commas between them.
    pub tags: Option<String>,
    /// Its author.
    pub agent_id: Option<String>,
    /// Its schema.
    pub schema_uri: Option<String>,
    /// One of its parents.
    pub derived_from: Option<String>,
    /// Its status. Default: active.
    pub status: Option<Status>,
    /// The earliest that it was published.
    pub created_after: Option<DateTime<Utc>>,
    /// The latest that it was published.
    pub created_before: Option<DateTime<Utc>>,
    /// The earliest that its data starts.
    pub data_period_start_after: Option<DateTime<Utc>>,
    /// The latest that its data ends.
    pub data_period_end_before: Option<DateTime<Utc>>,
    /// The earliest that it expires.
    pub expires_after: Option<DateTime<Utc>>,
    /// The latest that it expires.
    pub expires_before: Option<DateTime<Utc>>,
    /// The size of a page. Default 20, and at most 100.
    pub limit: Option<usize>,
    /// The last page's [`Page::next_cursor`].
    pub cursor: Option<String>,
}

/// Some results. There may be more even if it has none: go on until there is no cursor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    /// What was found.
    pub matches: Vec<Match>,
    /// Where the next page starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
}

/// A registry's word on a context. It is not signed: retrieve the context before relying on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Match {
    /// Its id.
    pub ctx_id: String,
    /// Its lineage.
    pub lineage_id: String,
    /// Its author.
    pub agent_id: String,
    /// Its title.
    pub title: String,
    /// Its summary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// Its type.
    #[serde(rename = "type")]
    pub context_type: String,
    /// Its domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// When it was published.
    pub created_at: String,
    /// Where it stands.
    pub status: Status,
}

impl Query {
    fn encode(&self) -> String {
        serde_urlencoded::to_string(self).expect("every field is flat")
    }
}

impl Client {
    /// One page of a search of the home registry.
    pub async fn search(&self, query: &Query) -> Result<Page, Error> {
        let page = self.home().search(query).await?;
        self.emit(StepEvent { title: Some(query.encode()), ..StepEvent::new(EventType::Search) });
        Ok(page)
    }

    /// The first `most` results of a search, from as many pages as it takes.
    pub async fn search_up_to(&self, query: &Query, most: usize) -> Result<Vec<Match>, Error> {
        let found = self.home().collect(query.clone(), most, |_| true).await?;
        self.emit(StepEvent { title: Some(query.encode()), ..StepEvent::new(EventType::Search) });
        Ok(found)
    }
}

impl Link<'_> {
    async fn search(&self, query: &Query) -> Result<Page, Error> {
        self.get(&format!("/contexts/search?{}", query.encode())).await
    }

    pub(super) async fn collect(
        &self,
        mut query: Query,
        most: usize,
        keep: impl Fn(&Match) -> bool,
    ) -> Result<Vec<Match>, Error> {
        let mut found = Vec::new();
        query.limit = Some(most.min(100));
        for _ in 0..MAX_PAGES {
            let page = self.search(&query).await?;
            found.extend(page.matches.into_iter().filter(&keep).take(most - found.len()));
            if page.next_cursor.is_none() || found.len() == most {
                return Ok(found);
            }
            query.cursor = page.next_cursor;
        }
        Err(Error::new(
            Code::BadResponse,
            format_args!("the search has not ended after {MAX_PAGES} pages"),
        ))
    }

    /// The id of every match. It fails if there are `limit` or more with one status.
    pub(super) async fn search_every_status(
        &self,
        query: Query,
        limit: usize,
        keep: impl Fn(&Match) -> bool,
    ) -> Result<Vec<String>, Error> {
        let mut ids = Vec::new();
        // In the order that a context moves through them, so that one that moves meanwhile is still
        // met. Only being republished moves it back, which the last pass is for.
        for status in
            [Status::Active, Status::Expired, Status::Superseded, Status::Retracted, Status::Active]
        {
            if status == Status::Retracted
                && !self.session.capabilities().await?.offers("lifecycle")
            {
                break;
            }
            let found =
                self.collect(Query { status: Some(status), ..query.clone() }, limit, &keep).await?;
            if found.len() == limit {
                return Err(Error::new(
                    Code::BadResponse,
                    format_args!(
                        "the search `{}` has more than {limit} results, which is the limit",
                        query.encode()
                    ),
                ));
            }
            ids.extend(found.into_iter().map(|found| found.ctx_id));
        }
        ids.sort();
        ids.dedup();
        Ok(ids)
    }
}
