//! What a context came from, and what came of it.

use std::collections::{HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::link::segment;
use super::{Client, Query};
use crate::{Code, Error, Evidence, Status, Verified};

const MAX_NODES: usize = 200;

/// Contexts, and how they follow from each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Graph {
    /// The one that was asked about comes first.
    pub nodes: Vec<Node>,
    /// Each joins two of the nodes.
    pub edges: Vec<Edge>,
    /// Whether there are more than the 200 that it holds.
    pub truncated: bool,
}

/// One context. If it did not verify, nothing that it says is shown or followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// Its id.
    pub ctx_id: String,
    /// Its author.
    pub agent_id: Option<String>,
    /// Its title.
    pub title: Option<String>,
    /// Its place in its lineage.
    pub version: Option<u32>,
    /// Where it stands.
    pub status: Option<Status>,
    /// What was checked, if it verified.
    pub evidence: Option<Evidence>,
    /// Why it could not be fetched, or did not verify.
    pub error: Option<String>,
}

/// A later context's signed word that it follows from an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    /// The earlier.
    pub src: String,
    /// The later.
    pub dst: String,
    /// Whether the later is the next version, and not a derived context.
    pub supersedes: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Both,
    Back,
    On,
}

impl Client {
    /// The ancestors and descendants of a context, or of a lineage in the home registry, each
    /// verified. Descendants are looked for in their parent's registry and in the home one.
    pub async fn graph(&self, id: &str) -> Result<Graph, Error> {
        let start = match id.starts_with("lin:") {
            true => versions(&self.home(), id).await?.pop().ok_or_else(|| {
                Error::new(
                    Code::NotFound,
                    "there is no such lineage here, or this agent may not read it",
                )
            })?,
            false => id.into(),
        };
        let (mut graph, mut met) = (Graph::default(), HashSet::from([start.clone()]));
        let (mut queue, mut lineages) = (VecDeque::from([(start, Way::Both)]), HashSet::new());
        while graph.nodes.len() < MAX_NODES
            && let Some((ctx_id, way)) = queue.pop_front()
        {
            let context = match self.inspect(&ctx_id).await {
                Ok(context) => context,
                Err(error) if way == Way::Both => return Err(error),
                Err(error) => {
                    graph.nodes.push(Node {
                        ctx_id,
                        error: Some(error.to_string()),
                        ..Node::default()
                    });
                    continue;
                }
            };
            let previous = context.body.supersedes.iter().map(|id| (id.as_str(), true));
            for (src, supersedes) in previous.chain(context.derived_from().map(|id| (id, false))) {
                graph.edges.push(Edge { src: src.into(), dst: ctx_id.clone(), supersedes });
                if way != Way::On && met.insert(src.into()) {
                    queue.push_back((src.into(), Way::Back));
                }
            }
            if way != Way::Back {
                let later = self
                    .descendants(&context, lineages.insert(context.lineage_id().to_owned()))
                    .await?;
                queue.extend(
                    later.into_iter().filter(|id| met.insert(id.clone())).map(|id| (id, Way::On)),
                );
            }
            graph.nodes.push(Node {
                ctx_id,
                agent_id: Some(context.agent_id().into()),
                title: Some(context.title().into()),
                version: Some(context.version()),
                status: Some(context.status()),
                evidence: Some(context.evidence),
                error: None,
            });
        }
        graph.truncated = !queue.is_empty();
        graph.edges.retain(|edge| graph.nodes.iter().any(|node| node.ctx_id == edge.src));
        Ok(graph)
    }

    async fn descendants(
        &self,
        context: &Verified,
        with_versions: bool,
    ) -> Result<Vec<String>, Error> {
        let (own, mut ids) = (self.link_of(context.ctx_id()).await?, Vec::new());
        if with_versions && context.status() != Status::Active {
            ids.extend(
                versions(&own, context.lineage_id())
                    .await?
                    .into_iter()
                    .skip_while(|id| id != context.ctx_id()),
            );
        }
        let home = (!std::sync::Arc::ptr_eq(&own.session, &self.inner.home)).then(|| self.home());
        for link in home.into_iter().chain([own]) {
            if !link.session.capabilities().await?.offers("discovery") {
                continue;
            }
            for status in [Status::Active, Status::Superseded, Status::Expired, Status::Retracted] {
                let query = Query {
                    derived_from: Some(context.ctx_id().into()),
                    status: Some(status),
                    ..Query::default()
                };
                ids.extend(
                    link.collect(query, MAX_NODES, |_| true)
                        .await?
                        .into_iter()
                        .map(|found| found.ctx_id),
                );
            }
        }
        Ok(ids)
    }
}

/// The ids in a lineage, on the registry's word.
async fn versions(link: &super::Link<'_>, lineage_id: &str) -> Result<Vec<String>, Error> {
    let versions: Vec<Value> = link.get(&format!("/lineages/{}", segment(lineage_id))).await?;
    Ok(versions
        .iter()
        .filter_map(|version| version["body"]["ctx_id"].as_str())
        .map(Into::into)
        .collect())
}
