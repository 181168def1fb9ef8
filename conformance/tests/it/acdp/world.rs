//! Registries on loopback, and the agents and clients that use them.

use std::net::IpAddr;
use std::sync::Arc;

use http::{Request, Response};
use parking_lot::Mutex;
use semel::acdp::{
    AgentOutput, AgentTask, Algorithm, Client, ClientBuilder, Code, Draft, Error, Guard, Identity,
    Published, Publisher, Remote, Resolver, Shape, SigningKey, StepEvent, Transport, Visibility,
};
use semel::direct::{Direct, Options};
use semel::model::{Mock, Model, Reply};
use semel::registry::{Config, Registry};
use semel::store::{MemoryStore, Store};
use semel::{Event, Failure, Json, Listing, Outcome, Runner, async_trait};
use serde_json::Value;

/// Gives every name these addresses, so that no test asks a real DNS server.
pub(super) struct FakeDns(pub(super) Vec<IpAddr>);

#[async_trait]
impl Resolver for FakeDns {
    async fn resolve(&self, _: &str) -> std::io::Result<Vec<IpAddr>> {
        Ok(self.0.clone())
    }
}

pub(super) fn no_network() -> Guard {
    Guard::new(FakeDns(vec![[127, 0, 0, 1].into()]))
}

pub(super) fn key() -> SigningKey {
    SigningKey::generate(Algorithm::Ed25519)
}

pub(super) fn someone() -> Identity {
    Identity::key(key())
}

pub(super) fn public(title: &str) -> Draft {
    Draft::new(title, Visibility::Public)
}

pub(super) fn task(prompt: &str, parents: &[&AgentOutput]) -> AgentTask {
    let derived_from = parents.iter().map(|parent| parent.ctx_id.clone()).collect();
    AgentTask {
        visibility: Some(Visibility::Public),
        derived_from,
        ..AgentTask::new(prompt, format!("About {prompt}"))
    }
}

#[track_caller]
pub(super) fn code<T>(result: Result<T, Error>) -> Code {
    result.err().expect("it should have been refused").code
}

pub(super) fn path(ctx_id: &str) -> String {
    format!("/contexts/{}", ctx_id.replace('/', "%2F"))
}

pub(super) async fn publish(client: &Client, draft: &Draft) -> Result<Published, Error> {
    client.publish(&client.identity().unwrap().sign(draft)?, None).await
}

/// A registry behind a socket.
pub(super) struct Site {
    pub(super) registry: Registry,
    pub(super) url: String,
}

impl Site {
    pub(super) async fn start() -> Self {
        Self::with(|_| {}).await
    }

    pub(super) async fn with(change: impl FnOnce(&mut Config)) -> Self {
        Self::on(Arc::new(MemoryStore::default()), change).await
    }

    pub(super) async fn on(store: Arc<dyn Store>, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.guard = no_network();
        change(&mut config);
        let registry = Registry::open(store, config).unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, served) =
            (format!("http://{}", listener.local_addr().unwrap()), registry.clone());
        tokio::spawn(async move { served.serve(listener, std::future::pending()).await });
        Self { registry, url }
    }

    pub(super) fn remote(&self) -> Remote {
        Remote::new(&self.url).unwrap()
    }

    pub(super) fn anonymous(&self) -> ClientBuilder {
        Client::builder(self.remote()).guard(no_network())
    }

    pub(super) fn client(&self, identity: &Identity) -> Client {
        self.anonymous().identity(identity.clone()).build()
    }

    /// A client that is shown what `alter` makes of each answer whose path has `route` in it.
    pub(super) fn tampered(
        &self,
        route: &'static str,
        alter: impl Fn(&mut Value) + Send + Sync + 'static,
    ) -> ClientBuilder {
        Client::builder(Tamper { inner: self.remote(), route, alter: Box::new(alter) })
            .guard(no_network())
    }

    /// One request with nothing added. It is a POST if it has a body.
    pub(super) async fn raw(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<&str>,
    ) -> (u16, Value) {
        let request = Request::builder()
            .uri(path)
            .method(if body.is_some() { "POST" } else { "GET" })
            .header("content-type", "application/acdp+json");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = self
            .remote()
            .send(request.body(body.unwrap_or_default().into()).unwrap())
            .await
            .unwrap();
        (response.status().as_u16(), serde_json::from_slice(response.body()).unwrap_or_default())
    }

    pub(super) async fn get(&self, path: &str) -> Value {
        let (status, body) = self.raw(path, &[], None).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    pub(super) async fn size(&self) -> u64 {
        self.get("/log/checkpoint").await["tree_size"].as_u64().unwrap()
    }
}

struct Tamper {
    inner: Remote,
    route: &'static str,
    alter: Box<dyn Fn(&mut Value) + Send + Sync>,
}

#[async_trait]
impl Transport for Tamper {
    fn url(&self) -> Option<&str> {
        self.inner.url()
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error> {
        let matches = request.uri().path().contains(self.route);
        Ok(self.inner.send(request).await?.map(|body| match serde_json::from_slice(&body) {
            Ok(mut json) if matches => {
                (self.alter)(&mut json);
                json.to_string().into()
            }
            _ => body,
        }))
    }
}

/// A publishing agent on a runner of its own. Its model answers with the last line of the prompt.
pub(super) struct Agent {
    pub(super) client: Client,
    runner: Direct,
    /// The system prompt and the user's, of each call.
    pub(super) asked: Arc<Mutex<Vec<(String, String)>>>,
}

impl Agent {
    pub(super) async fn at(site: &Site, shape: &Shape) -> Self {
        Self::with(site.client(&someone()), shape).await
    }

    pub(super) async fn with(client: Client, shape: &Shape) -> Self {
        let asked = Arc::<Mutex<Vec<_>>>::default();
        let log = asked.clone();
        let mock = Mock::new(move |request| {
            log.lock().push((request.instructions.into(), request.turn().0.into()));
            Reply::text(format!("Answer to {}", request.turn().0.lines().last().unwrap()))
        });
        let agent =
            shape.clone().agent("analyst", Model::mock(&mock), Publisher::new(client.clone()));
        let runner = Direct::start(Arc::new(MemoryStore::default()), [agent], Options::default())
            .await
            .unwrap();
        Self { client, runner, asked }
    }

    pub(super) fn did(&self) -> String {
        self.client.identity().unwrap().did().into()
    }

    pub(super) async fn attempt(&self, task: &AgentTask) -> Result<AgentOutput, Failure> {
        match self
            .runner
            .call("analyst", Event::new(&*task.title, Json::of(task).unwrap()))
            .await
            .unwrap()
        {
            Outcome::Completed { output, .. } => Ok(output.parse().unwrap()),
            Outcome::Failed(failure) | Outcome::Stalled(failure) => Err(failure),
            Outcome::Cancelled => panic!("it was cancelled"),
        }
    }

    pub(super) async fn run(&self, task: &AgentTask) -> AgentOutput {
        self.attempt(task).await.unwrap()
    }

    pub(super) fn last_prompt(&self) -> String {
        self.asked.lock().last().unwrap().1.clone()
    }

    pub(super) async fn events(&self) -> Vec<StepEvent> {
        Listing::steps(&self.runner, 0)
            .all()
            .await
            .unwrap()
            .iter()
            .filter_map(StepEvent::of)
            .collect()
    }

    pub(super) async fn trace(&self) -> String {
        self.events().await.iter().map(|event| event.kind.to_string()).collect::<Vec<_>>().join(" ")
    }
}
