//! Search: newest first, through one index if a filter has one, and else through every row.

use acdp_types::Body;
use chrono::{DateTime, Utc};
use semel_acdp::{Code, Error, Page, Query, Status, Visibility};
use serde::Deserialize;
use serde_json::Value;

use crate::auth::Reader;
use crate::layout::{At, Record, Row, Standing, index_in};
use crate::ledger::{Source, decode, internal};
use crate::registry::Inner;

/// The most rows that one request looks at. It then gives what it has, and a cursor.
const MAX_SCANNED: usize = 50_000;
const LARGEST_READ: usize = 2048;

pub(crate) fn text_of(body: &Body) -> String {
    let context_type = serde_json::to_value(&body.context_type).unwrap_or_default();
    let given = [&body.summary, &body.description, &body.domain]
        .into_iter()
        .flatten()
        .chain(body.tags.iter().flatten());
    let always = [&*body.title, body.agent_id.as_str(), context_type.as_str().unwrap_or_default()];
    always
        .into_iter()
        .chain(given.map(String::as_str))
        .collect::<Vec<_>>()
        .join("\n")
        .to_lowercase()
}

impl<'a> Row<'a> {
    pub(crate) fn of(
        body: &'a Body,
        context_type: &'a str,
        tenant: Option<&'a str>,
        text: &'a str,
    ) -> Self {
        Self {
            tenant,
            for_all: body.context_type.is_key_revocation()
                && body.agent_id.as_str().strip_prefix("did:web:") == Some(&body.origin_registry),
            visibility: match body.visibility {
                acdp_types::Visibility::Public => Visibility::Public,
                acdp_types::Visibility::Restricted => Visibility::Restricted,
                acdp_types::Visibility::Private => Visibility::Private,
            },
            agent: body.agent_id.as_str(),
            audience: body.audience.iter().flatten().map(|did| did.as_str()).collect(),
            context_type,
            domain: body.domain.as_deref(),
            schema_uri: body.schema_uri.as_deref(),
            tags: body.tags.iter().flatten().map(String::as_str).collect(),
            parents: body.derived_from.iter().map(|id| id.as_str()).collect(),
            created: body.created_at.timestamp_millis(),
            expires: body.expires_at.map(|at| at.timestamp_millis()),
            period: body
                .data_period
                .as_ref()
                .map(|period| (period.start.timestamp_millis(), period.end.timestamp_millis())),
            text: text.as_bytes(),
        }
    }

    /// The fields and values that it is indexed under.
    pub(crate) fn terms(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let single = [
            ("agent", Some(self.agent)),
            ("type", Some(self.context_type)),
            ("domain", self.domain),
            ("schema", self.schema_uri),
        ];
        let single = single.into_iter().filter_map(|(field, value)| Some((field, value?)));
        single
            .chain(self.tags.iter().map(|tag| ("tag", *tag)))
            .chain(self.parents.iter().map(|id| ("parent", *id)))
    }
}

struct Filter<'a> {
    query: &'a Query,
    reader: &'a Reader,
    words: Vec<memchr::memmem::Finder<'static>>,
    /// The terms that a row must have. The one likeliest to be rare is first.
    terms: Vec<(&'static str, &'a str)>,
}

impl<'a> Filter<'a> {
    fn new(query: &'a Query, reader: &'a Reader) -> Self {
        let term = |field, value: &'a Option<String>| Some((field, value.as_deref()?));
        let tags = query
            .tags
            .iter()
            .flat_map(|tags| tags.split(','))
            .map(str::trim)
            .filter(|tag| !tag.is_empty());
        let context_type = term("type", &query.context_type);
        // Every retrieval searches for revocations, which nearly nobody has.
        let rare = [
            context_type.filter(|(_, value)| value.ends_with("key-revocation")),
            term("parent", &query.derived_from),
        ];
        let common = [
            term("schema", &query.schema_uri),
            term("agent", &query.agent_id),
            term("domain", &query.domain),
            context_type,
        ];
        let terms = rare
            .into_iter()
            .flatten()
            .chain(tags.map(|tag| ("tag", tag)))
            .chain(common.into_iter().flatten());
        let words = query.q.as_deref().unwrap_or_default().to_lowercase();
        let words =
            words.split_whitespace().map(|word| memchr::memmem::Finder::new(word).into_owned());
        Self { query, reader, words: words.collect(), terms: terms.collect() }
    }

    fn passes(&self, row: &Row<'_>) -> bool {
        let query = self.query;
        let after = |time: Option<i64>, bound: Option<DateTime<Utc>>| {
            bound.is_none_or(|bound| time.is_some_and(|time| time >= bound.timestamp_millis()))
        };
        let before = |time: Option<i64>, bound: Option<DateTime<Utc>>| {
            bound.is_none_or(|bound| time.is_some_and(|time| time <= bound.timestamp_millis()))
        };
        self.words.iter().all(|word| word.find(row.text).is_some())
            && self.terms.iter().all(|term| row.terms().any(|own| own == *term))
            && row.may_be_read_by(self.reader)
            // The audience of a private context can read it, and cannot find it.
            && (row.visibility != Visibility::Private || self.reader.agent.as_deref() == Some(row.agent))
            && after(Some(row.created), query.created_after)
            && before(Some(row.created), query.created_before)
            && after(row.period.map(|period| period.0), query.data_period_start_after)
            && before(row.period.map(|period| period.1), query.data_period_end_before)
            && after(row.expires, query.expires_after)
            && before(row.expires, query.expires_before)
    }

    fn place(&self, index: u64) -> At {
        self.terms
            .first()
            .map_or_else(|| At::row(index), |(field, value)| At::posting(field, value, index))
    }
}

impl Inner {
    pub(crate) fn search(&self, reader: &Reader, query: &Query) -> Result<Page, Error> {
        let cursor = query.cursor.as_deref().map(str::parse).transpose().map_err(|_| {
            Error::new(Code::InvalidCursor, "this is not a cursor of this registry's")
        })?;
        let (filter, limit) = (Filter::new(query, reader), query.limit.unwrap_or(20).clamp(1, 100));
        let (mut from, mut scanned, mut page) = (cursor.unwrap_or(u64::MAX), 0, Page::default());
        let At(space, mut end) = filter.place(0);
        end.push(0);
        loop {
            let wanted = limit.max(scanned).min(LARGEST_READ);
            let found = self
                .ledger
                .store
                .scan(space, &filter.place(from).1[..]..&end, wanted)
                .map_err(internal)?;
            for (key, value) in &found {
                let index = index_in(key);
                if scanned == MAX_SCANNED {
                    return Ok(Page { next_cursor: Some(index.to_string()), ..page });
                }
                scanned += 1;
                let looked_up = (!filter.terms.is_empty())
                    .then(|| self.ledger.expect(&At::row(index)))
                    .transpose()?;
                let row = decode(looked_up.as_ref().unwrap_or(value))?;
                if !filter.passes(&row) {
                    continue;
                }
                let status = self
                    .ledger
                    .get::<Standing>(&At::standing(index))?
                    .unwrap_or_default()
                    .status(&row);
                if status == query.status.unwrap_or(Status::Active) {
                    let mut body: Value =
                        decode::<Record>(&self.ledger.expect(&At::record(index))?)?.body.parse()?;
                    body["status"] = status.to_string().into();
                    page.matches.push(Deserialize::deserialize(body)?);
                }
                // The cursor comes from a row that the reader has seen, and so says nothing of the next.
                if page.matches.len() == limit {
                    return Ok(Page {
                        next_cursor: index.checked_sub(1).map(|next| next.to_string()),
                        ..page
                    });
                }
            }
            match found
                .last()
                .filter(|_| found.len() == wanted)
                .and_then(|(key, _)| index_in(key).checked_sub(1))
            {
                Some(next) => from = next,
                None => return Ok(page),
            }
        }
    }
}
