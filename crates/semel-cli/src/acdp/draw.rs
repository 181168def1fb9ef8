//! Contexts and their graphs, for people.

use std::collections::HashSet;

use semel_acdp::{Evidence, Graph, Node, Receipt, Status};
use termtree::Tree;

use crate::terminal::inert;

/// One line on what was checked.
pub(super) fn verdict(status: Status, evidence: &Evidence) -> String {
    let checks = [
        Some("hash, signature"),
        (evidence.receipt == Receipt::Verified).then_some("receipt"),
        evidence.log_index.map(|_| "log proof"),
    ];
    let caveats = [
        (evidence.receipt != Receipt::Verified).then_some("nothing vouches for its id or time"),
        evidence.key_retired.then_some("its key has since been retired"),
        evidence.before_compromise.then_some("its key has since been revoked"),
    ];
    let checks = checks.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let status =
        if status == Status::Unknown { "status unknown".into() } else { status.to_string() };
    caveats
        .into_iter()
        .flatten()
        .fold(format!("{status}; verified: {checks}"), |line, caveat| format!("{line}; {caveat}"))
}

/// Each context under those that it follows from. One with several parents is written out once.
pub(super) fn graph(graph: &Graph) -> String {
    let is_root = |node: &&Node| graph.edges.iter().all(|edge| edge.dst != node.ctx_id);
    let (mut drawn, mut text) = (HashSet::new(), String::new());
    // Any that no root leads to come after, since a hostile registry could serve a cycle.
    for node in graph.nodes.iter().filter(is_root).chain(&graph.nodes) {
        if !drawn.contains(&*node.ctx_id) {
            text += &tree(graph, node, "", &mut drawn).to_string();
        }
    }
    text
}

fn tree<'a>(
    graph: &'a Graph,
    node: &'a Node,
    relation: &str,
    drawn: &mut HashSet<&'a str>,
) -> Tree<String> {
    let title = format!("{relation}{}", node.title.as_deref().unwrap_or("(not verified)"));
    if !drawn.insert(&node.ctx_id) {
        return Tree::new(inert(format_args!("{title} (see above)")));
    }
    let about = match (node.status, &node.evidence, &node.agent_id, node.version) {
        (Some(status), Some(evidence), Some(author), Some(version)) => {
            vec![format!("version {version}, by {author}"), verdict(status, evidence)]
        }
        _ => node.error.iter().cloned().collect(),
    };
    let lines: Vec<_> = [title, node.ctx_id.clone()].into_iter().chain(about).map(inert).collect();
    let children = graph.edges.iter().filter(|edge| edge.src == node.ctx_id).filter_map(|edge| {
        let child = graph.nodes.iter().find(|child| child.ctx_id == edge.dst)?;
        Some(tree(
            graph,
            child,
            if edge.supersedes { "next version: " } else { "derived: " },
            drawn,
        ))
    });
    Tree::new(lines.join("\n")).with_multiline(true).with_leaves(children)
}
