//! Logs, and spans over OTLP.

use std::io;

use anyhow::{Context, Result, bail};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// Sends the last spans when it is dropped.
#[derive(Default)]
pub(crate) struct Telemetry {
    #[cfg(feature = "otlp")]
    provider: Option<opentelemetry_sdk::trace::SdkTracerProvider>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// `usual` is the level if `SEMEL_LOG` gives none. Call this outside any Tokio runtime.
pub(crate) fn start(usual: LevelFilter) -> Result<Telemetry> {
    let level = variable("SEMEL_LOG")
        .map(|level| level.parse())
        .transpose()
        .context("SEMEL_LOG must be off, error, warn, info, debug or trace")?;
    let log = fmt::layer().with_writer(io::stderr);
    let log = match variable("SEMEL_LOG_FORMAT").as_deref() {
        None | Some("text") => log.boxed(),
        Some("json") => log.json().flatten_event(true).with_span_list(false).boxed(),
        Some(_) => bail!("SEMEL_LOG_FORMAT must be text or json"),
    };
    // Other crates' debug logs can hold requests, and so credentials.
    let ours = |level: LevelFilter| {
        Targets::new().with_target("semel", level).with_default(level.min(LevelFilter::WARN))
    };
    let layers = tracing_subscriber::registry().with(log.with_filter(ours(level.unwrap_or(usual))));
    let wants_spans = variable("OTEL_EXPORTER_OTLP_ENDPOINT")
        .or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
        .is_some();

    #[cfg(feature = "otlp")]
    if wants_spans {
        use opentelemetry::trace::TracerProvider;
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .build()
            .context("cannot set up OTLP")?;
        let resource = opentelemetry_sdk::Resource::builder()
            .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or("semel".into()))
            .build();
        let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder()
            .with_resource(resource)
            .with_batch_exporter(exporter)
            .build();
        let spans = tracing_opentelemetry::layer()
            .with_location(false)
            .with_threads(false)
            .with_tracer(provider.tracer("semel"));
        layers
            .with(spans.with_filter(Targets::new().with_target("semel", LevelFilter::INFO)))
            .try_init()
            .ok();
        return Ok(Telemetry { provider: Some(provider) });
    }
    // A program that has set up its own subscriber keeps it.
    layers.try_init().ok();
    if wants_spans {
        tracing::warn!("this build sends no spans; build it with `--features otlp`");
    }
    Ok(Telemetry::default())
}

#[cfg(feature = "otlp")]
impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.provider.take().map(|provider| provider.shutdown()) {
            tracing::warn!(%error, "the last spans were not sent");
        }
    }
}
