//! Adapters with one fault each, which show that the scenarios can fail.

use semel::model::{Message, RETRIES, Request, Round, ToolResult, Toolset};
use semel::{Context, Definition, Error, Tool, ToolKind};
use semel_conformance::{Adapter, Blueprint};

fn pydantic(Blueprint { name, model, instructions, tools }: Blueprint) -> semel::pydantic::Agent {
    semel::pydantic::Agent::new(&name, model).instructions(instructions).toolset(tools)
}

fn with_tools(mut blueprint: Blueprint, change: fn(ToolKind) -> Option<Tool>) -> Definition {
    let tools =
        blueprint.tools.iter().map(|tool| change(tool.kind()).unwrap_or_else(|| tool.clone()));
    blueprint.tools = Toolset::new(tools).expect("the names have not changed");
    pydantic(blueprint).build()
}

/// Keeps no history.
fn forgetful(blueprint: Blueprint) -> Definition {
    pydantic(blueprint).history(0).build()
}

/// Puts something in the prompt that differs from one process to the next.
fn unsteady(blueprint: Blueprint) -> Definition {
    pydantic(blueprint).instructions(std::process::id().to_string()).build()
}

/// Takes every effect to be safe to repeat.
fn eager(blueprint: Blueprint) -> Definition {
    with_tools(blueprint, |tool| match tool {
        ToolKind::Effect(tool) => {
            Some(tool.configure(|_, effect| effect.idempotency_window = Some(effect.expiry)).into())
        }
        _ => None,
    })
}

/// Drops the need for approval.
fn ungated(blueprint: Blueprint) -> Definition {
    with_tools(blueprint, |tool| match tool {
        ToolKind::Effect(tool) => Some(tool.configure(|_, effect| effect.approval = None).into()),
        _ => None,
    })
}

/// Keeps no snapshot: it runs again from the start, under whatever prompt it now has.
fn rerunning(blueprint: Blueprint) -> Definition {
    function(blueprint, |_| {})
}

/// Pairs results with calls in the wrong order.
fn shuffling(blueprint: Blueprint) -> Definition {
    function(blueprint, <[_]>::reverse)
}

fn function(blueprint: Blueprint, spoil: fn(&mut [ToolResult])) -> Definition {
    let own = blueprint.clone();
    let agent =
        Definition::from_fn(&blueprint.name, move |ctx, _| converse(ctx, own.clone(), spoil));
    blueprint.tools.effects().cloned().fold(agent, Definition::effect)
}

async fn converse(
    ctx: Context,
    blueprint: Blueprint,
    spoil: fn(&mut [ToolResult]),
) -> Result<String, Error> {
    let Blueprint { model, instructions, tools, .. } = &blueprint;
    let mut messages = vec![Message::user(ctx.event().data.as_str())];
    loop {
        let request =
            Request { instructions, messages: &messages, tools: tools.specs(), output: None };
        let reply = model.converse(&ctx, request, RETRIES).await?;
        if reply.calls.is_empty() {
            return Ok(reply.text);
        }
        let mut results = Round::start(&ctx, tools, &reply).await?.results(&ctx).await?;
        spoil(&mut results);
        messages.extend([Message::Assistant(reply), Message::Results(results)]);
    }
}

fn main() -> std::process::ExitCode {
    semel_conformance::main(&[
        Adapter { name: "forgetful", build: forgetful },
        Adapter { name: "unsteady", build: unsteady },
        Adapter { name: "eager", build: eager },
        Adapter { name: "ungated", build: ungated },
        Adapter { name: "rerunning", build: rerunning },
        Adapter { name: "shuffling", build: shuffling },
    ])
}
