//! Finds where each event starts and ends. A JSON parser cannot do this job: it can neither stop at
//! a size limit nor go on after a fault.

use std::io::{self, Read};

use semel_core::{ByteSize, EventError};

pub(super) const NOT_UTF8: &str =
    "this is not UTF-8 text; save the file as UTF-8, or as UTF-16 with a byte-order mark";
const BOM: [u8; 3] = [0xEF, 0xBB, 0xBF];
const CHUNK: usize = 64 << 10;
/// Space does not count towards an event's size, but it must be held until the event ends.
const SPACE_ALLOWANCE: u64 = 8;

pub(super) struct Frame<'a> {
    pub(super) line: u64,
    pub(super) content: Result<&'a [u8], String>,
}

pub(super) struct Framer<R> {
    source: R,
    limit: ByteSize,
    buffer: Vec<u8>,
    /// The first byte that is not yet framed, with its line and column.
    at: usize,
    line: u64,
    column: usize,
    /// The line of the `[` that is open.
    array: Option<u64>,
    /// Left by a fault until the next call, so that the fault is reported without reading on.
    skip: Option<Skip>,
}

enum Skip {
    Line,
    /// To the next line that has a `{` at this indent or less.
    Indented(usize),
}

impl<R: Read> Framer<R> {
    pub(super) fn new(source: R, limit: ByteSize) -> Self {
        Self {
            source,
            limit,
            buffer: Vec::new(),
            at: 0,
            line: 1,
            column: 0,
            array: None,
            skip: None,
        }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Frame<'_>>> {
        if let Some(skip) = self.skip.take() {
            self.skip(&skip)?;
        }
        let Some(first) = self.find_start()? else {
            let cut = |line| Frame {
                line,
                content: Err(
                    "the array that starts here never ends; the file may be cut off".into()
                ),
            };
            return Ok(self.array.take().map(cut));
        };
        let line = self.line;
        let content = if first == b'{' || self.array.is_some() {
            self.measure()?
        } else {
            Err(not_an_object(first))
        };
        let content = match content {
            Ok(length) => {
                self.advance(length);
                Ok(&self.buffer[self.at - length..self.at])
            }
            Err(cause) => {
                let first_line =
                    self.buffer[self.at..].split(|byte| *byte == b'\n').next().unwrap_or_default();
                let pretty = first_line.trim_ascii() == b"{";
                self.skip = Some(if pretty { Skip::Indented(self.column) } else { Skip::Line });
                Err(if first_line.contains(&0) { NOT_UTF8.into() } else { cause })
            }
        };
        Ok(Some(Frame { line, content }))
    }

    /// Passes over what lies between events, and gives the first byte of the next.
    fn find_start(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.peek(0)? {
                Some(b' ' | b'\t' | b'\r' | b'\n' | b',') => {}
                Some(b'[') if self.array.is_none() => self.array = Some(self.line),
                Some(b']') if self.array.is_some() => self.array = None,
                // Files that were joined keep their marks.
                Some(0xEF)
                    if self.peek(2)?.is_some() && self.buffer[self.at..].starts_with(&BOM) =>
                {
                    self.advance(2)
                }
                other => return Ok(other),
            }
            self.advance(1);
        }
    }

    /// The length of the value that starts here.
    fn measure(&mut self) -> io::Result<Result<usize, String>> {
        let (mut length, mut space, mut depth, mut last) = (0, 0, 0_usize, b'[');
        let (mut in_string, limit) = (false, self.limit.as_u64());
        let unclosed = || {
            Ok(Err(
                "the event that starts here is not closed; a quote or a bracket is missing".into()
            ))
        };
        loop {
            // An event that is only somewhat over the limit is let through, to be refused with its true size.
            if (length - space) as u64 > limit.saturating_mul(2)
                || space as u64 > limit.saturating_mul(SPACE_ALLOWANCE).max(1 << 20)
            {
                return Ok(Err(format!(
                    "the event is at least {length} bytes, over the limit of {} (`limits.event`)",
                    self.limit
                )));
            }
            let Some(byte) = self.peek(length)? else { return unclosed() };
            length += 1;
            match byte {
                b'\n' if in_string => return unclosed(),
                b'\\' if in_string && self.peek(length)?.is_some_and(|next| next != b'\n') => {
                    length += 1
                }
                b'"' => in_string = !in_string,
                _ if in_string => {
                    let rest = &self.buffer[self.at + length..];
                    length += memchr::memchr3(b'"', b'\\', b'\n', rest).unwrap_or(rest.len());
                }
                b' ' | b'\t' | b'\r' | b'\n' => {
                    space += 1;
                    continue;
                }
                // No value can start here, so this is the next event.
                b'{' if !b":,[".contains(&last) && self.buffer[self.at + length - 2] == b'\n' => {
                    return unclosed();
                }
                b'{' | b'[' => depth += 1,
                b',' | b']' if depth == 0 => return Ok(Ok(length - 1)),
                b'}' | b']' if depth <= 1 => return Ok(Ok(length)),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            last = byte;
        }
    }

    fn skip(&mut self, skip: &Skip) -> io::Result<()> {
        loop {
            let line = self.line;
            while self.line == line && self.peek(0)?.is_some() {
                let rest = &self.buffer[self.at..];
                self.advance(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            }
            let Skip::Indented(indent) = skip else { return Ok(()) };
            while matches!(self.peek(0)?, Some(b' ' | b'\t')) {
                self.advance(1);
            }
            if self
                .peek(0)?
                .is_none_or(|byte| matches!(byte, b'{' | b']') && self.column <= *indent)
            {
                return Ok(());
            }
        }
    }

    fn advance(&mut self, length: usize) {
        let passed = &self.buffer[self.at..self.at + length];
        self.line += memchr::memchr_iter(b'\n', passed).count() as u64;
        self.column =
            memchr::memrchr(b'\n', passed).map_or(self.column + length, |end| length - end - 1);
        self.at += length;
    }

    /// The byte this far ahead, reading more if it must.
    #[inline]
    fn peek(&mut self, ahead: usize) -> io::Result<Option<u8>> {
        while self.at + ahead >= self.buffer.len() {
            if self.fill()? == 0 {
                return Ok(None);
            }
        }
        Ok(Some(self.buffer[self.at + ahead]))
    }

    fn fill(&mut self) -> io::Result<usize> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let mut chunk = [0; CHUNK];
        let length = loop {
            match self.source.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        self.buffer.extend_from_slice(&chunk[..length]);
        Ok(length)
    }
}

fn not_an_object(first: u8) -> String {
    match first {
        b'#' | b'/' => "JSON has no comments; remove this line".into(),
        _ => EventError::NotAnObject.to_string(),
    }
}
