//! The closed loop of `common.drive`, in Rust so that it is not the bottleneck.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper::http::request::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::{Error, Event, Output};

const LANES_PER_CONNECTION: usize = 128;

pub struct Load {
    keys: u64,
    inflight: usize,
    events: Range<u64>,
}

#[derive(Serialize)]
pub struct Timings {
    elapsed_s: f64,
    latencies_s: Vec<f64>,
}

impl Load {
    /// From the words `KEYS INFLIGHT START END`.
    pub fn parse(words: &[&str]) -> Result<Self, Error> {
        let [keys, inflight, start, end] = words else {
            return Err("give KEYS INFLIGHT START END".into());
        };
        Ok(Self {
            keys: keys.parse()?,
            inflight: inflight.parse()?,
            events: start.parse()?..end.parse()?,
        })
    }

    /// `send` takes a lane's number and an event. Every output is checked.
    pub async fn drive<F>(
        self,
        send: impl Fn(usize, Event) -> F + Send + Sync + 'static,
    ) -> Result<Timings, Error>
    where
        F: Future<Output = Result<Output, Error>> + Send,
    {
        let (Self { keys, inflight, events }, send) = (self, Arc::new(send));
        let end = events.end;
        let ready = Arc::new(Mutex::new(events.take(keys as usize).collect::<VecDeque<_>>()));

        let (started, mut lanes) = (Instant::now(), JoinSet::new());
        for lane in 0..inflight {
            let (ready, send) = (ready.clone(), send.clone());
            lanes.spawn(async move {
                let mut latencies = Vec::new();
                let next = || ready.lock().unwrap().pop_front();
                while let Some(id) = next() {
                    let (event, sent) = (Event::new(id, keys), Instant::now());
                    let output = send(lane, event).await?;
                    latencies.push(sent.elapsed().as_secs_f64());

                    let count = id / keys + 1;
                    let recent = (0..count.min(5)).rev().map(|back| id - back * keys);
                    if output.count != count || !output.recent.into_iter().eq(recent) {
                        return Err(Error::from(format!("wrong output for event {id}")));
                    }
                    if id + keys < end {
                        ready.lock().unwrap().push_back(id + keys);
                    }
                }
                Ok(latencies)
            });
        }
        let mut latencies_s = Vec::new();
        while let Some(lane) = lanes.join_next().await {
            latencies_s.extend(lane??);
        }
        Ok(Timings { elapsed_s: started.elapsed().as_secs_f64(), latencies_s })
    }

    /// The same over HTTP/2. `head` makes an event's request, and `output` reads a response.
    pub async fn drive_http(
        self,
        port: u16,
        head: impl Fn(Builder, &Event) -> Builder + Send + Sync + 'static,
        output: fn(&[u8]) -> serde_json::Result<Output>,
    ) -> Result<Timings, Error> {
        let mut connections = Vec::new();
        for _ in 0..self.inflight.div_ceil(LANES_PER_CONNECTION) {
            let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            stream.set_nodelay(true)?;
            let (sender, io) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(io);
            connections.push(sender);
        }
        let send = move |lane: usize, event| {
            let mut connection = connections[lane / LANES_PER_CONNECTION].clone();
            let request = head(Builder::new().method("POST"), &event)
                .header("content-type", "application/json");
            async move {
                let request = request.body(Full::<Bytes>::from(serde_json::to_vec(&event)?))?;
                connection.ready().await?;
                let (head, body) = connection.send_request(request).await?.into_parts();
                let body = body.collect().await?.to_bytes();
                if head.status != 200 {
                    return Err(
                        format!("{}: {}", head.status, String::from_utf8_lossy(&body)).into()
                    );
                }
                Ok(output(&body)?)
            }
        };
        self.drive(send).await
    }
}

impl Timings {
    /// As one line of JSON.
    pub fn print(&self) -> Result<(), Error> {
        println!("{}", serde_json::to_string(self)?);
        Ok(())
    }
}
