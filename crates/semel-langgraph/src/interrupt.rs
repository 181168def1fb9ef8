use semel_core::{Answer, Approval, Context, Error, Json};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Shows `value` to a person, and gives their answer, or `None` after a denial or 24 hours.
///
/// Pass its error up. The graph is suspended once the other nodes of this step have finished or are
/// waiting too. On resuming this node runs again from its start, against its journal, and this call
/// returns. An answer that is not a `T` is asked for again.
pub async fn interrupt<T: DeserializeOwned>(
    ctx: &Context,
    value: &(impl Serialize + Sync),
) -> Result<Option<T>, Error> {
    interrupt_with(ctx, value, Approval::default()).await
}

/// [`interrupt`], with another deadline or policy.
pub async fn interrupt_with<T: DeserializeOwned>(
    ctx: &Context,
    value: &(impl Serialize + Sync),
    approval: Approval,
) -> Result<Option<T>, Error> {
    #[derive(Serialize)]
    struct Again<'a, V> {
        value: &'a V,
        not_understood: Json,
    }

    let mut question = ctx.ask("interrupt", value, approval)?;
    while let Answer::Value(answer) = ctx.wait(question).await? {
        if let Ok(answer) = answer.parse() {
            return Ok(Some(answer));
        }
        question = ctx.ask("interrupt", &Again { value, not_understood: answer }, approval)?;
    }
    Ok(None)
}
