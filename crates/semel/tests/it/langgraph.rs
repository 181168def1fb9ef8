//! The LangGraph-style adapter, beyond what the conformance matrix asks of every adapter.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel::langgraph::*;
use semel::model::{Message, Mock, Model, Reply, Toolset};
use semel::store::{MemoryStore, Space, Store};
use semel::testkit::{Crash, TestRunner};
use semel::{Context, Decision, Definition, Effect, Error, Json, Reason, json};

use crate::support::*;

state! {
    #[derive(Debug)]
    struct Board {
        input: u32,
        log: Vec<String> => append_last(8),
        best: u32 => reduce(|best, new| *best = u32::max(*best, new)),
    }
}

type Node = Result<Update<Board>, Error>;

fn log(text: impl ToString) -> Update<Board> {
    Board::log(vec![text.to_string()])
}

/// Adds nodes that log their own names, the first after the longest delay.
fn logging(names: &'static [&str]) -> StateGraph<Board> {
    names.iter().rev().zip(0..).fold(StateGraph::new(), |graph, (name, delay)| {
        graph.add_node(name, move |_, _: Arc<Board>| async move {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            Ok(log(name))
        })
    })
}

fn agent(graph: StateGraph<Board>) -> Definition {
    graph.compile().unwrap().agent(
        "graph",
        |event| Ok(Board::input(event.parse()?)),
        |board| format!("{} {}", board.log.join(""), board.best),
    )
}

async fn run(graph: StateGraph<Board>, inputs: &[u32]) -> TestRunner {
    let mut test = TestRunner::new(agent(graph)).await;
    for input in inputs {
        test.send("a", input).await;
    }
    test
}

#[tokio::test(start_paused = true)]
async fn branches_merge_in_a_fixed_order_and_a_join_waits_for_all() {
    let diamond = || {
        logging(&["a", "b", "c", "z"]).add_edge(START, "b").add_edge(START, "a").add_edge("b", "c")
    };
    assert_eq!(
        run(diamond().add_join(&["a", "c"], "z"), &[0]).await.outputs::<String>().await,
        ["abcz 0"]
    );
    assert_eq!(
        run(diamond().add_edge("a", "z").add_edge("c", "z"), &[0]).await.outputs::<String>().await,
        ["abczz 0"]
    );
}

#[tokio::test(start_paused = true)]
async fn state_lasts_from_one_event_to_the_next_through_its_reducers() {
    let graph = StateGraph::new().add_node("n", async |_, board: Arc<Board>| {
        Ok(log(board.input) + log("-") + Board::best(board.input))
    });
    let mut test = run(graph.add_edge(START, "n"), &[3, 7]).await;
    for input in [1, 2, 4] {
        test.restart().await;
        test.send("a", &input).await;
    }
    test.send("b", &1).await;
    assert_eq!(
        test.outputs::<String>().await,
        ["3- 3", "3-7- 7", "3-7-1- 7", "3-7-1-2- 7", "7-1-2-4- 7", "1- 1"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_writes_only_what_changed() {
    state! {
        struct Big {
            fixed: String,
            items: Vec<String> => append(),
        }
    }
    let grow = async |_, big: Arc<Big>| {
        Ok(Big::items(vec![format!("item{}", big.items.len())]) + Big::fixed("same".into()))
    };
    let graph = StateGraph::new().add_node("grow", grow).add_edge(START, "grow").compile().unwrap();
    let store = Arc::new(MemoryStore::default());
    let mut test =
        TestRunner::on(store.clone(), vec![graph.agent("graph", |_| Ok(Update::none()), |_| ())])
            .await;
    // A value that is written again is a new allocation, even if its bytes are the same.
    let memory = || store.scan(Space::State, &b"m"[..]..&b"n"[..], usize::MAX).unwrap();
    for _ in 0..30 {
        test.send("a", &()).await;
    }
    let before = memory();
    test.send("a", &()).await;
    let written = memory()
        .into_iter()
        .filter(|(_, value)| !before.iter().any(|(_, old)| old.as_ptr() == value.as_ptr()));
    assert_eq!((written.count(), memory().len()), (2, before.len() + 1));
}

#[tokio::test(start_paused = true)]
async fn a_cycle_ends_by_its_condition_or_at_the_step_limit() {
    let step =
        async |_, board: Arc<Board>| Ok(Board::input(board.input - 1) + Board::best(board.input));
    let route = |board: &Board| if board.input > 0 { "step" } else { END };
    let graph = StateGraph::new()
        .add_node("step", step)
        .add_edge(START, "step")
        .add_conditional_edges("step", route, &["step", END]);
    let test = run(graph, &[26, 25]).await;
    assert_eq!(
        (test.outputs::<String>().await, reasons(&test).await),
        (vec![" 25".into()], vec![(Reason::Limit, false)])
    );
}

#[tokio::test(start_paused = true)]
async fn sends_fan_out_and_come_back_in_order() {
    let square = async |_, Sent(n): Sent<u64>| {
        tokio::time::sleep(Duration::from_millis(10 - n)).await;
        Ok(log(n * n))
    };
    let fan_out =
        |board: &Board| (1..=board.input).map(|n| SendTo::new("square", &n)).collect::<Vec<_>>();
    let graph = logging(&["!"])
        .add_node("square", square)
        .add_conditional_edges(START, fan_out, &["square"])
        .add_edge("square", "!");
    assert_eq!(run(graph, &[4]).await.outputs::<String>().await, ["14916! 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_route_sees_its_own_node_s_update_and_not_its_sibling_s() {
    let route = |board: &Board| if board.log == ["b"] { "y" } else { "n" };
    let graph = logging(&["a", "b", "y", "n"])
        .add_edge(START, "a")
        .add_edge(START, "b")
        .add_conditional_edges("b", route, &["y", "n"]);
    assert_eq!(run(graph, &[0]).await.outputs::<String>().await, ["aby 0"]);
}

#[tokio::test(start_paused = true)]
async fn mistakes_at_run_time_name_their_nodes() {
    let set = async |_, _: Arc<Board>| Ok(Board::input(1));
    let jump = async |_, _: Arc<Board>| Ok(Command::goto("elsewhere"));
    let graphs = [
        StateGraph::new()
            .add_node("x", set)
            .add_node("y", set)
            .add_edge(START, "x")
            .add_edge(START, "y"),
        StateGraph::new().add_node("x", jump).add_edge(START, "x"),
        StateGraph::new()
            .add_node("x", async |_, _: Sent<u8>| Node::Ok(Update::none()))
            .add_edge(START, "x"),
    ];
    let mut messages = String::new();
    for graph in graphs {
        messages += &(run(graph, &[0]).await.failures().await.remove(0).message + "\n");
    }
    insta::assert_snapshot!(messages, @"
    nodes `x` and `y` both updated `input` in one step; give that field a reducer
    node `x` went to `elsewhere`, which its `add_destinations` does not name
    node `x`: it takes a sent value, and was reached by a plain edge
    ");
}

#[test]
fn a_bad_topology_fails_at_compile_naming_the_node() {
    let graphs = [
        logging(&["a", "a"]),
        logging(&["a"]),
        logging(&["a"]).add_edge(START, "b"),
        logging(&["a"]).add_edge(START, "a").add_edge(END, "a"),
        logging(&["a", "b"]).add_edge(START, "a"),
        logging(&["a", "b"]).add_edge(START, "a").add_join(&["a", "b"], "b"),
        logging(&[]).add_tool_node("tools", &Toolset::default()),
    ];
    insta::assert_snapshot!(graphs.map(|graph| graph.compile().unwrap_err().to_string()).join("\n"), @"
    the node name `a` is taken; rename the node
    the graph has no way in; add an edge from `START`
    the edge from `__start__` to `b` names `b`, which cannot be there; add that node, or fix the name
    the edge from `__end__` to `a` names `__end__`, which cannot be there; add that node, or fix the name
    nothing leads to node `b`; add an edge to it, or `add_destinations` if a command goes there
    nothing leads to node `b`; add an edge to it, or `add_destinations` if a command goes there
    node `tools` needs the state to have a field `messages: Vec<Message>`
    ");
}

#[test]
fn a_graph_draws_itself() {
    let graph = logging(&["plan", "a\"] --> x"]).add_edge(START, "plan").add_conditional_edges(
        "plan",
        |_| END,
        &["a\"] --> x", END],
    );
    insta::assert_snapshot!(graph.compile().unwrap().mermaid(), @r#"
    flowchart TD
      n0([start])
      n1["a#34;#93; --#62; x"]
      n2["plan"]
      n3(["end"])
      n0 --> n2
      n2 -.-> n1
      n2 -.-> n3
    "#);
}

/// Three nodes side by side: one finishes, one is interrupted, and one has an effect to approve.
fn waiting(runs: &Arc<Mutex<String>>, receiver: &Receiver) -> StateGraph<Board> {
    let node = |name: char| {
        let (runs, tool) = (runs.clone(), receiver.tool(gated()));
        move |ctx: Context, _: Arc<Board>| {
            runs.lock().push(name);
            let tool = tool.clone();
            async move {
                Ok(match name {
                    'i' => log(format!("{:?}", interrupt::<u32>(&ctx, &"How many?").await?)),
                    'e' => {
                        log(ctx.wait(ctx.act(&tool, json!({}).into())?).await?.parse::<String>()?)
                    }
                    _ => log(name),
                })
            }
        }
    };
    let graph = ["e", "f", "i"].iter().fold(StateGraph::new(), |graph, name| {
        graph.add_node(name, node(name.parse().unwrap())).add_edge(START, name)
    });
    graph.effect(receiver.tool(gated()))
}

async fn answer(test: &mut TestRunner, question: Decision) {
    let open = test.approvals().await;
    assert_eq!(open.len(), 2);
    for approval in open {
        test.restart().await;
        test.decide(
            approval.id,
            if approval.question { question.clone() } else { Decision::Approve },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_suspension_covers_interrupts_and_effects_and_finished_siblings_do_not_run_again() {
    for (decision, output) in
        [(Command::resume(&5).unwrap(), "okfSome(5) 0"), (Decision::Deny, "okfNone 0")]
    {
        let (runs, receiver) = Default::default();
        let mut test = run(waiting(&runs, &receiver), &[0]).await;
        answer(&mut test, decision).await;
        assert_eq!(
            (test.outputs::<String>().await, runs.lock().as_str(), receiver.ids().len()),
            (vec![output.into()], "efiei", 1)
        );
        assert_eq!(test.trace().await.matches("suspended").count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_of_the_wrong_type_is_asked_for_again() {
    let (runs, receiver) = Default::default();
    let mut test = run(waiting(&runs, &receiver), &[0]).await;
    answer(&mut test, Command::resume(&"five").unwrap()).await;
    let again = test.approvals().await.remove(0);
    assert_eq!(again.arguments.as_str(), r#"{"value":"How many?","not_understood":"five"}"#);
    test.decide(again.id, Command::resume(&5).unwrap()).await;
    assert_eq!(test.outputs::<String>().await, ["okfSome(5) 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_subgraph_keeps_its_own_place_and_adds_each_update_once() {
    let (runs, receiver) = Default::default();
    let inner = waiting(&runs, &receiver).compile().unwrap();
    let graph = logging(&["<", ">"])
        .add_subgraph("inner", &inner)
        .add_edge(START, "<")
        .add_edge("<", "inner")
        .add_edge("inner", ">");
    let mut test = run(graph, &[0]).await;
    answer(&mut test, Command::resume(&5).unwrap()).await;
    assert_eq!(
        (test.outputs::<String>().await, runs.lock().as_str()),
        (vec!["<okfSome(5)> 0".into()], "efiei")
    );
}

#[tokio::test(start_paused = true)]
async fn a_subgraph_has_fields_of_its_own_and_can_send_its_parent_on() {
    state! {
        struct Inner {
            secret: u32,
            log: Vec<String> => append(),
        }
    }
    let leave = async |_, inner: Arc<Inner>| {
        Ok(Command::goto_parent("z")
            .update(Inner::log(vec![inner.secret.to_string()]) + Inner::secret(0)))
    };
    let never = async |_, _: Arc<Inner>| Ok(Inner::log(vec!["never".into()]));
    let inner = StateGraph::new()
        .add_node("leave", leave)
        .add_node("never", never)
        .add_edge(START, "leave")
        .add_edge("leave", "never");
    let split = async |_, _: Arc<Board>| {
        Ok(Command::goto(vec![
            SendTo::new("inner", &json!({ "secret": 1 })),
            SendTo::new("inner", &json!({ "secret": 2 })),
        ])
        .update(log("s")))
    };
    let graph =
        logging(&["z"]).add_node("split", split).add_subgraph("inner", &inner.compile().unwrap());
    let graph = graph
        .add_edge(START, "split")
        .add_destinations("split", &["inner"])
        .add_destinations("inner", &["z"]);
    assert_eq!(run(graph, &[0]).await.outputs::<String>().await, ["s12z 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_node_that_is_gone_stalls_the_key_intact() {
    let (runs, receiver) = Default::default();
    let mut test = run(waiting(&runs, &receiver), &[0]).await;
    test.deploy(agent(logging(&["other"]).add_edge(START, "other").effect(receiver.tool(gated()))))
        .await;
    answer(&mut test, Decision::Deny).await;
    assert_eq!(reasons(&test).await, [(Reason::Unreadable, true)]);
    test.deploy(agent(waiting(&runs, &receiver))).await;
    retry_all(&mut test, false).await;
    assert_eq!(test.outputs::<String>().await, ["okfNone 0"]);
}

#[tokio::test(start_paused = true)]
async fn parallel_nodes_that_ask_the_same_thing_each_get_their_own_reply_back() {
    let mock = counting_model();
    let (asker, first_attempt) = (mock.clone(), Arc::new(Mutex::new(2)));
    let node = move |ctx: Context, Sent(n): Sent<u64>| {
        let (mock, first) = (asker.clone(), first_attempt.clone());
        async move {
            // The order of the two calls is reversed in the second attempt.
            let delay = if std::mem::replace(&mut *first.lock(), 0) == 2 { 9 } else { n };
            tokio::time::sleep(Duration::from_millis(delay)).await;
            Ok(log(ask(&ctx, &mock, "same").await?))
        }
    };
    let both = |_: &Board| vec![SendTo::new("ask", &1), SendTo::new("ask", &2)];
    let mut test = TestRunner::new(agent(
        StateGraph::new().add_node("ask", node).add_conditional_edges(START, both, &["ask"]),
    ))
    .await;
    test.crash_at(Crash::BeforeCommit);
    test.send("a", &0).await;
    assert_eq!((test.outputs::<String>().await, mock.calls()), (vec!["10 0".into()], 2));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_graph_leaves_open_is_closed_in_the_history() {
    let open = async |_, _: Arc<MessagesState>| {
        Ok(MessagesState::messages(vec![Message::Assistant(Reply::call("pay", "{}"))]))
    };
    let graph = StateGraph::new().add_node("open", open).add_edge(START, "open").compile().unwrap();
    let agent = graph.agent(
        "graph",
        |_| Ok(MessagesState::messages(vec![Message::user("hi")])),
        |state| state.messages.clone(),
    );
    let mut test = TestRunner::new(agent).await;
    for _ in 0..2 {
        test.send("a", &()).await;
    }
    assert!(
        matches!(&test.outputs::<Vec<Message>>().await[1][2], Message::Results(results) if results.len() == 1)
    );
}

#[tokio::test(start_paused = true)]
async fn the_tool_agent_is_a_subgraph_of_any_graph_with_messages() {
    let receiver = Receiver::default();
    let model = Model::mock(&Mock::script([Reply::call("pay", "{}"), Reply::text("paid")]));
    let inner = ToolAgent {
        model,
        instructions: String::new(),
        tools: Toolset::new([receiver.tool(Effect::default()).into()]).unwrap(),
    };
    let graph = StateGraph::<MessagesState>::new()
        .add_subgraph("agent", &inner.graph())
        .add_edge(START, "agent")
        .compile()
        .unwrap();
    let mut test = TestRunner::new(graph.agent(
        "graph",
        |_| Ok(MessagesState::messages(vec![Message::user("hi")])),
        |state| state.messages.len(),
    ))
    .await;
    for _ in 0..2 {
        test.send("a", &Json::null()).await;
    }
    assert_eq!((test.outputs::<usize>().await, receiver.ids().len()), (vec![4, 8], 2));
}

fn discovered(name: &str) -> Toolset {
    let tool = Receiver::default()
        .tool(gated())
        .configure(|spec, _| (spec.name, spec.discovered) = (name.into(), true));
    Toolset::new([tool.into()]).unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_tool_agent_of_a_graph_keeps_its_own_discovered_tools() {
    let model = Model::mock(&Mock::new(|request| Reply::text(&request.tools[0].name)));
    let agent = |tool| {
        ToolAgent { model: model.clone(), instructions: String::new(), tools: discovered(tool) }
            .graph()
    };
    let graph = StateGraph::<MessagesState>::new()
        .add_subgraph("x", &agent("first"))
        .add_subgraph("y", &agent("second"));
    let graph = graph.add_edge(START, "x").add_edge("x", "y").compile().unwrap();
    let mut test = TestRunner::new(graph.agent(
        "graph",
        |_| Ok(Update::none()),
        |state| state.messages.clone(),
    ))
    .await;
    test.send("a", &()).await;
    assert_eq!(
        test.outputs::<Vec<Message>>().await,
        [["first", "second"].map(|text| Message::Assistant(Reply::text(text)))]
    );
}

#[tokio::test(start_paused = true)]
async fn a_tool_node_resumes_after_the_tool_that_it_waits_for_has_gone() {
    let model = Model::mock(&Mock::script([Reply::call("old", "{}"), Reply::text("bye")]));
    let agent = |tool| {
        ToolAgent { model: model.clone(), instructions: String::new(), tools: discovered(tool) }
            .agent("graph")
    };
    let mut test = TestRunner::new(agent("old")).await;
    test.send("a", &()).await;
    test.deploy(agent("new")).await;
    test.decide(test.approvals().await[0].id, Decision::Deny).await;
    assert_eq!(test.outputs::<String>().await, ["bye"]);
}
