use crate::graph::EdgeKind;
use crate::{END, Graph, START};

impl<S> Graph<S> {
    /// The graph as a Mermaid flowchart. An edge that is not always taken is dotted.
    pub fn mermaid(&self) -> String {
        let names: Vec<_> = [START]
            .into_iter()
            .chain(self.0.nodes.keys().map(String::as_str))
            .chain([END])
            .collect();
        // Nodes go by number and their labels are escaped, so no name can be read as Mermaid.
        let id = |name: &String| names.iter().position(|known| known == name).unwrap_or_default();
        let escape = |c: char| {
            if c.is_alphanumeric() || " _-.".contains(c) {
                c.to_string()
            } else {
                format!("#{};", u32::from(c))
            }
        };
        let mut lines = vec!["flowchart TD".to_owned()];
        for (index, name) in names.iter().enumerate() {
            lines.push(match *name {
                START => format!("  n{index}([start])"),
                END => format!("  n{index}([\"end\"])"),
                name => format!("  n{index}[\"{}\"]", name.chars().map(escape).collect::<String>()),
            });
        }
        for edge in &self.0.edges {
            let arrow = if matches!(edge.kind, EdgeKind::Plain) { "-->" } else { "-.->" };
            for from in &edge.from {
                lines.extend(
                    edge.to.iter().map(|to| format!("  n{} {arrow} n{}", id(from), id(to))),
                );
            }
        }
        lines.join("\n") + "\n"
    }
}
