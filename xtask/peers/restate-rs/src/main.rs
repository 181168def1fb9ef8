//! The Restate service and its load driver. Started by `peer_restate.py`.

mod service;

use peers_workload::{Error, Event, Load};

// One thread each: the remaining cores are left to the Restate server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", port] => service::serve(port.parse()?).await,
        ["drive", port, workload, ref load @ ..] => {
            let (port, workload) = (port.parse()?, workload.to_owned());
            let url = move |event: &Event| {
                format!("http://127.0.0.1:{port}/Agent/{}/{workload}", event.key)
            };
            let driving = Load::parse(load)?.drive_http(
                port,
                move |head, event| head.uri(url(event)),
                |body| serde_json::from_slice(body),
            );
            driving.await?.print()
        }
        _ => Err("usage: serve PORT | drive PORT WORKLOAD KEYS INFLIGHT START END".into()),
    }
}
