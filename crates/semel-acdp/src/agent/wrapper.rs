//! An activation of a publishing agent: ground, let the inner agent answer, publish, and complete.

use std::sync::Arc;

use semel_core::{
    Agent, Answer, Context, Definition, EffectTool, Error, Event, Flow, Input, IntentId, Json,
    Wrapper, async_trait,
};
use serde::{Deserialize, Serialize};

use super::effect::{self, Publication};
use super::{AgentOutput, AgentTask, Lineage, Publisher, patiently};
use crate::{Code, EventType, Previous, Published, StepEvent};

const NAMESPACE: &str = "semel.acdp";

type MakeTask = dyn Fn(&Event) -> Result<AgentTask, Error> + Send + Sync;

/// What the activation's output is.
pub(super) enum Yield {
    /// An [`AgentOutput`].
    Task,
    /// The inner agent's.
    Own,
}

pub(super) struct Publishing {
    publisher: Publisher,
    task: Arc<MakeTask>,
    yields: Yield,
    publish: EffectTool<Publication>,
}

#[derive(Serialize, Deserialize)]
enum Snapshot {
    /// The inner agent is suspended.
    #[serde(rename = "acdp_v1_inner")]
    Inner(Json),
    /// It has answered, and its last intents are open.
    #[serde(rename = "acdp_v1_answered")]
    Answered(Json),
    /// The answer is being published.
    #[serde(rename = "acdp_v1_publishing")]
    Publishing { output: Json, intent: IntentId, previous: Option<Previous>, first: IntentId },
}

impl Publishing {
    pub(super) fn around(
        inner: Definition,
        mut publisher: Publisher,
        task: Arc<MakeTask>,
        yields: Yield,
    ) -> Definition {
        publisher.slug.get_or_insert_with(|| inner.name().into());
        let publish = effect::tool(publisher.client.clone());
        inner.attach(publisher.client.clone()).effect(publish.clone()).wrap(Self {
            publisher,
            task,
            yields,
            publish,
        })
    }

    /// The prompt, with its parents as they were when this activation first retrieved them.
    async fn prompt(&self, ctx: &Context, task: &AgentTask) -> Result<String, Error> {
        if task.derived_from.is_empty() {
            return Ok(task.prompt.clone());
        }
        let client = self.publisher.reporting(ctx);
        let live = async { Ok(Json::string(&self.publisher.ground(&client, task).await?)) };
        Ok(ctx.pin(&format!("acdp/parents/{:?}", task.derived_from), live).await?.to_text()
            + &task.prompt)
    }

    /// Runs the inner agent from the start or, with `resume`, from its own snapshot.
    async fn ask(
        &self,
        inner: &dyn Agent,
        ctx: &Context,
        task: &AgentTask,
        resume: Option<Input>,
    ) -> Result<Flow, Error> {
        let report = |event: StepEvent| ctx.report(&event.kind.to_string(), &event);
        if resume.is_none() {
            self.publisher.check(task)?;
            report(self.publisher.event(EventType::AgentStarted, task, None))?;
        }
        let prompt = self.prompt(ctx, task).await?;
        if resume.is_none() {
            if let Some(answer) = &task.override_response {
                return self.answered(ctx, task, Json::string(answer)).await;
            }
            report(self.publisher.event(EventType::Thinking, task, Some(&prompt)))?;
        }
        let shown = if prompt == ctx.event().data.to_text() {
            ctx.clone()
        } else {
            ctx.with_event_data(Json::string(&prompt))
        };
        match inner
            .run(&shown, resume.unwrap_or_else(|| Input::Event(shown.event().clone())))
            .await?
        {
            Flow::Suspend(snapshot) => suspend(&Snapshot::Inner(snapshot)),
            Flow::Complete(output) if ctx.has_intents() => suspend(&Snapshot::Answered(output)),
            Flow::Complete(output) => self.answered(ctx, task, output).await,
        }
    }

    /// Where a key's latest version is remembered. A lineage belongs to one registry and one author.
    fn head_name(&self) -> Result<String, Error> {
        let client = &self.publisher.client;
        Ok(format!("head {} {}", client.url().unwrap_or("local"), client.signer()?.did()))
    }

    async fn answered(&self, ctx: &Context, task: &AgentTask, output: Json) -> Result<Flow, Error> {
        let previous = match self.publisher.lineage {
            Lineage::Event => None,
            Lineage::Key => ctx.namespace(NAMESPACE).get(&self.head_name()?).await?,
        };
        self.publish(ctx, task, output, previous, None).await
    }

    /// A later intent keeps the key of the `first`, in case that one landed after all.
    async fn publish(
        &self,
        ctx: &Context,
        task: &AgentTask,
        output: Json,
        previous: Option<Previous>,
        first: Option<IntentId>,
    ) -> Result<Flow, Error> {
        let publication = Publication {
            registry: self.publisher.client.url().map(Into::into),
            request: self.publisher.sign(
                task,
                &ctx.id().to_string(),
                &output.to_text(),
                previous.clone(),
            )?,
            signed_at: ctx.branch(NAMESPACE).now().await?,
            idempotency_key: task.idempotency_key.clone().or(first.map(|first| first.to_string())),
        };
        let intent = ctx.act(&self.publish, publication)?;
        suspend(&Snapshot::Publishing { output, intent, previous, first: first.unwrap_or(intent) })
    }

    fn complete(
        &self,
        ctx: &Context,
        task: &AgentTask,
        output: Json,
        published: Published,
    ) -> Result<Flow, Error> {
        if self.publisher.lineage == Lineage::Key {
            ctx.namespace(NAMESPACE).set(&self.head_name()?, &published.as_previous())?;
        }
        let answer = output.to_text();
        ctx.note(
            &EventType::Publish.to_string(),
            &self.publisher.published(task, &answer, &published),
        )?;
        ctx.published_as(Json::of(&published)?);
        Ok(Flow::Complete(match self.yields {
            Yield::Task => Json::of(&AgentOutput::new(published, answer))?,
            Yield::Own => output,
        }))
    }

    /// The registry's head of a lineage, if it still has one. It is not the one remembered if an
    /// activation was cancelled as its publish landed, or a contributor added a version.
    async fn head(
        &self,
        ctx: &Context,
        intent: IntentId,
        previous: &Previous,
    ) -> Result<Option<Previous>, Error> {
        let client = self.publisher.reporting(ctx);
        let live = async {
            let head = match patiently(|| client.current(&previous.lineage_id)).await {
                Err(error) if error.code == Code::NotFound => {
                    match patiently(|| client.lineage(&previous.lineage_id)).await {
                        Err(error) if error.code == Code::NotFound => None,
                        versions => versions?.pop(),
                    }
                }
                current => Some(current?),
            };
            Ok(Json::of(&head.map(|head| head.as_previous()))?)
        };
        Ok(ctx.pin(&format!("acdp/head/{intent}/{}", ctx.is_retry()), live).await?.parse()?)
    }
}

fn suspend(snapshot: &Snapshot) -> Result<Flow, Error> {
    Ok(Flow::Suspend(Json::of(snapshot)?))
}

#[async_trait]
impl Wrapper for Publishing {
    async fn run(&self, inner: &dyn Agent, ctx: &Context, input: Input) -> Result<Flow, Error> {
        let task = &(self.task)(ctx.event())?;
        let Input::Resume { snapshot, answers } = input else {
            return self.ask(inner, ctx, task, None).await;
        };
        // Any other snapshot is the inner agent's, from before it was set to publish.
        let (output, intent, mut previous, first) = match snapshot
            .parse()
            .unwrap_or(Snapshot::Inner(snapshot))
        {
            Snapshot::Inner(snapshot) => {
                return self.ask(inner, ctx, task, Some(Input::Resume { snapshot, answers })).await;
            }
            Snapshot::Answered(output) => return self.answered(ctx, task, output).await,
            Snapshot::Publishing { output, intent, previous, first } => {
                (output, intent, previous, first)
            }
        };
        let refusal = match answers.get(intent)? {
            Answer::Done(result) => {
                let published = result.parse().map_err(|_| Error::agent("the publish was resolved as done, but not with its context's ids; cancel the activation"))?;
                return self.complete(ctx, task, output, published);
            }
            Answer::Failed(cause) => cause,
            other => {
                return Err(Error::agent(format_args!(
                    "the result may not have been published: {other}; cancel the activation"
                )));
            }
        };
        let mut again = ctx.is_retry();
        if let Some(known) =
            previous.take_if(|_| refusal.starts_with(&Code::SupersededTarget.to_string()))
        {
            // If the registry has lost the lineage, it takes a person's retry to start another.
            previous = self.head(ctx, intent, &known).await?;
            again |= previous.as_ref().is_some_and(|head| head.version > known.version);
        }
        if again {
            return self.publish(ctx, task, output, previous, Some(first)).await;
        }
        Err(Error::agent(format_args!(
            "the result was not published ({refusal}); mend that and retry, which keeps the answer"
        )))
    }
}
