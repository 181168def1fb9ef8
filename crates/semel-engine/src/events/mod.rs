//! Reads events: JSON Lines, a JSON array, or objects one after another.

mod frame;

use std::fmt;
use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use frame::{Frame, Framer};
use semel_core::{Event, JsonError, Settings};

/// Text as UTF-8, whatever its byte-order mark says that it is.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Something that is not an event.
#[derive(Debug)]
pub struct BadEvent {
    line: u64,
    cause: String,
}

impl BadEvent {
    /// Whether it is over a limit on size, and not malformed.
    pub fn is_too_large(&self) -> bool {
        ["`limits.event`", "`limits.key`"].iter().any(|setting| self.cause.contains(setting))
    }
}

impl fmt::Display for BadEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

/// An event, and the line that it starts on.
pub type Located = (u64, Event);

/// Reads in the memory of one event, and goes on after a bad one.
pub struct Events {
    framer: Framer<Box<dyn Read + Send>>,
    settings: Settings,
}

impl Events {
    /// The events in these bytes, with their keys and ids where `settings` says.
    pub fn new(bytes: impl Read + Send + 'static, settings: &Settings) -> Self {
        Self {
            framer: Framer::new(Box::new(decoded(bytes)), settings.limits.event),
            settings: settings.clone(),
        }
    }

    /// The next event, or what is there in its place. `None` at the end.
    pub fn read(&mut self) -> io::Result<Option<Result<Located, BadEvent>>> {
        let Some(Frame { line, content }) = self.framer.next()? else { return Ok(None) };
        let event = content
            .map_err(|cause| BadEvent { line, cause })
            .and_then(|bytes| parse(line, bytes, &self.settings));
        Ok(Some(event.map(|event| (line, event))))
    }
}

fn parse(line: u64, bytes: &[u8], settings: &Settings) -> Result<Event, BadEvent> {
    let text = std::str::from_utf8(bytes).map_err(|error| BadEvent {
        line: line + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() as u64,
        cause: frame::NOT_UTF8.into(),
    })?;
    let json = text.parse().map_err(|error| match error {
        JsonError::Syntax(error) => {
            let message = error.to_string();
            let cause = match message.split(" at line ").next().unwrap_or_default() {
                "key must be a string" => {
                    "a field's name in double quotes must come here; look for a comma too many"
                }
                cause => cause,
            };
            let cause = format!("this is not valid JSON: {cause}");
            BadEvent { line: line + error.line().saturating_sub(1) as u64, cause }
        }
        other => BadEvent { line, cause: other.to_string() },
    })?;
    Event::from_json(json, settings).map_err(|error| BadEvent { line, cause: error.to_string() })
}
