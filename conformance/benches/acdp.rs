//! Prints the ACDP tables in `docs/performance.md`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use acdp::producer::Producer;
use futures_util::{StreamExt, stream};
use semel::acdp::{
    AgentTask, Algorithm, Client, Draft, Identity, Publisher, Query, Remote, Shape, SigningKey,
    Transport, Trust, Visibility,
};
use semel::direct::{Direct, Options};
use semel::model::{Mock, Model, Reply};
use semel::registry::{Config, Registry};
use semel::store::Backend;
use semel::{Event, Json, Outcome, Runner};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ANSWER: &str = "Disk usage on the primary database rose by a tenth in an hour, and the log volume is the cause. ";

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The median microseconds of each, taken in turns so that both meet the same noise.
fn race(name: &str, mut ours: impl FnMut(), mut official: impl FnMut()) {
    let time = |work: &mut dyn FnMut()| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64() * 1e6
    };
    let (ours, official): (Vec<_>, Vec<_>) =
        (0..5000).map(|_| (time(&mut ours), time(&mut official))).unzip();
    let (ours, official) = (median(ours), median(official));
    println!("| {name} | {ours:.1} | {official:.1} | {:+.0}% |", (ours / official - 1.0) * 100.0);
}

fn draft(number: usize) -> Draft {
    let mut draft = Draft::new(&format!("Report {number}"), Visibility::Public);
    (draft.summary, draft.tags) = (ANSWER.repeat(3), vec![format!("team-{}", number % 100)]);
    draft
}

/// From fields to the text that is sent, and from the text that is served to a verified body.
fn signatures() {
    println!("| Operation | Semel, µs | Official crate, µs | Difference |\n|---|--:|--:|--:|");
    let producers = [
        (Algorithm::Ed25519, Producer::new_did_key(acdp::crypto::SigningKey::generate())),
        (
            Algorithm::P256,
            Producer::new_did_key_p256(acdp::crypto::P256SigningKey::generate()).unwrap(),
        ),
    ];
    for (algorithm, producer) in producers {
        let author = Identity::key(SigningKey::generate(algorithm));
        let official = || {
            let Draft { title, summary, tags, .. } = draft(7);
            let request = producer
                .publish_request()
                .title(title)
                .summary(summary)
                .tags(tags)
                .context_type(acdp::types::ContextType::DataSnapshot);
            black_box(serde_json::to_string(&request.build().unwrap()).unwrap());
        };
        race(
            &format!("Build and sign, {algorithm}"),
            || drop(black_box(author.sign(&draft(7)).unwrap())),
            official,
        );

        let (mut body, ctx_id): (Value, _) = (
            author.sign(&draft(7)).unwrap().as_str().parse().unwrap(),
            "acdp://r.example/12345678-1234-4321-8123-123456781234",
        );
        let assigned = json!({ "ctx_id": ctx_id, "lineage_id": semel::acdp::lineage_id(ctx_id), "origin_registry": "r.example", "created_at": "2030-01-01T00:00:00.000Z" });
        body.as_object_mut().unwrap().extend(assigned.as_object().unwrap().clone());
        let (body, trust) = (body.to_string(), Trust::default());
        race(
            &format!("Verify, {algorithm}"),
            || drop(black_box(trust.verify(body.parse().unwrap()).unwrap())),
            || {
                drop(black_box(
                    acdp::verify::verify_body_value_offline(&body.parse().unwrap()).unwrap(),
                ))
            },
        );
    }
}

fn client(transport: impl Transport) -> Client {
    Client::builder(transport)
        .identity(Identity::key(SigningKey::generate(Algorithm::Ed25519)))
        .build()
}

async fn serve(registry: Registry) -> Remote {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let remote = Remote::new(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    tokio::spawn(async move { registry.serve(listener, std::future::pending()).await });
    remote
}

async fn rate<F: Future<Output = ()> + Send + 'static>(
    numbers: std::ops::Range<usize>,
    in_flight: usize,
    work: impl Fn(usize) -> F,
) -> f64 {
    let (count, start) = (numbers.len(), Instant::now());
    stream::iter(numbers)
        .for_each_concurrent(in_flight, async |number| tokio::spawn(work(number)).await.unwrap())
        .await;
    count as f64 / start.elapsed().as_secs_f64()
}

async fn fill(client: &Client, numbers: std::ops::Range<usize>, in_flight: usize) -> f64 {
    let publish = |number| {
        let client = client.clone();
        async move {
            drop(
                client
                    .publish(
                        &client.identity().unwrap().sign(&draft(number)).unwrap(),
                        Some(&number.to_string()),
                    )
                    .await
                    .unwrap(),
            )
        }
    };
    rate(numbers, in_flight, publish).await
}

async fn through_an_agent(client: Client, folder: &std::path::Path) -> f64 {
    let mut publisher = Publisher::new(client);
    publisher.visibility = Some(Visibility::Public);
    let agent = Shape::Chain.agent(
        "analyst",
        Model::mock(&Mock::script([Reply::text(ANSWER.repeat(3))])),
        publisher,
    );
    let runner = Arc::new(
        Direct::start(
            semel::store::open(folder, Backend::Fjall).unwrap(),
            [agent],
            Options::default(),
        )
        .await
        .unwrap(),
    );
    let call = |number: usize| {
        let (runner, task) = (
            runner.clone(),
            Json::of(&AgentTask::new("Why is the disk full?", format!("Report {number}"))).unwrap(),
        );
        async move {
            assert!(matches!(
                runner.call("analyst", Event::new(number as u64 % 1000, task)).await.unwrap(),
                Outcome::Completed { .. }
            ))
        }
    };
    rate(0..20_000, 256, call).await
}

async fn searches(client: &Client) -> Vec<f64> {
    let some = |text: &str| Some(text.to_owned());
    let queries = [
        Query::default(),
        Query { tags: some("team-7"), ..Query::default() },
        Query { q: some("disk"), ..Query::default() },
        Query { q: some("absent"), ..Query::default() },
    ];
    let mut medians = Vec::new();
    for query in queries {
        let mut times = Vec::new();
        for _ in 0..21 {
            let start = Instant::now();
            client.search_up_to(&query, 10).await.unwrap();
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        medians.push(median(times));
    }
    medians
}

#[tokio::main]
async fn main() {
    signatures();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let open = |name: &str| {
        Registry::open(
            semel::store::open(&folder.path().join(name), Backend::Fjall).unwrap(),
            Config::default(),
        )
        .unwrap()
    };

    println!("\n| Publishing | In flight | Contexts/s |\n|---|--:|--:|");
    let remote = client(serve(open("large")).await);
    println!("| Client, over HTTP | 1 | {:.0} |", fill(&remote, 0..1000, 1).await);
    let small = searches(&remote).await;
    println!("| Client, over HTTP | 64 | {:.0} |", fill(&remote, 1000..100_000, 64).await);
    let large = searches(&remote).await;
    println!(
        "| Agent, local registry | 256 | {:.0} |",
        through_an_agent(client(open("a")), &folder.path().join("b")).await
    );
    println!(
        "| Agent, over HTTP | 256 | {:.0} |",
        through_an_agent(client(serve(open("c")).await), &folder.path().join("d")).await
    );

    println!(
        "\n| First 10 results, over HTTP | 1,000 contexts, ms | 100,000 contexts, ms |\n|---|--:|--:|"
    );
    for (index, name) in
        ["Newest", "By tag", "A common word", "A word that is nowhere"].iter().enumerate()
    {
        println!("| {name} | {:.2} | {:.2} |", small[index], large[index]);
    }
}
