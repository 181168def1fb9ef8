//! The agent as a virtual object.

use std::net::Ipv4Addr;
use std::time::Duration;

use peers_workload::{Event, Memory, Output, Receipt, complete, prompt};
use restate_sdk::prelude::*;
use tokio::net::TcpSocket;

const MEMORY: &str = "memory";

async fn model(prompt: String, delay: Duration) -> HandlerResult<String> {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    Ok(complete(&prompt))
}

async fn handle(
    ctx: ObjectContext<'_>,
    event: Event,
    use_tool: bool,
    delay: Duration,
) -> HandlerResult<Json<Output>> {
    let stored = ctx.get::<Json<Memory>>(MEMORY).await?;
    let mut memory = stored.map(Json::into_inner).unwrap_or_default();

    let request = prompt(&event, &memory.recent)?;
    let mut reply = ctx.run(|| model(request, delay)).await?;
    if use_tool {
        let receipt = Receipt { ok: true, event: event.id };
        let receipt = ctx.run(|| async { Ok(Json(receipt)) }).await?;
        let request = prompt(&event, &receipt.into_inner())?;
        reply = ctx.run(|| model(request, delay)).await?;
    }

    memory.remember(&event);
    ctx.set(MEMORY, Json(memory.clone()));
    Ok(Json(Output { count: memory.count, recent: memory.recent, reply }))
}

struct Agent;

#[object]
impl Agent {
    #[handler]
    async fn decide(
        &self,
        ctx: ObjectContext<'_>,
        event: Json<Event>,
    ) -> HandlerResult<Json<Output>> {
        handle(ctx, event.into_inner(), false, Duration::ZERO).await
    }

    #[handler]
    async fn act(&self, ctx: ObjectContext<'_>, event: Json<Event>) -> HandlerResult<Json<Output>> {
        handle(ctx, event.into_inner(), true, Duration::ZERO).await
    }

    #[handler]
    async fn wait(
        &self,
        ctx: ObjectContext<'_>,
        event: Json<Event>,
    ) -> HandlerResult<Json<Output>> {
        handle(ctx, event.into_inner(), false, Duration::from_millis(200)).await
    }

    #[handler]
    async fn count(&self, ctx: SharedObjectContext<'_>) -> HandlerResult<u64> {
        Ok(ctx.get::<Json<Memory>>(MEMORY).await?.map_or(0, |m| m.0.count))
    }
}

pub async fn serve(port: u16) -> Result<(), crate::Error> {
    let socket = TcpSocket::new_v4()?;
    // The SDK leaves Nagle's algorithm on; accepted sockets inherit this option.
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let endpoint = Endpoint::builder().bind(Agent).build();
    HttpServer::new(endpoint).serve(socket.listen(1024)?).await;
    Ok(())
}
