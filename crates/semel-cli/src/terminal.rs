//! Prints for people. Keys, arguments and errors come from outside, so they are kept from acting on
//! the terminal or reordering what an approver reads.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with control characters written as JSON would write them.
pub(crate) fn inert(text: impl Display) -> String {
    text.to_string().chars().fold(String::new(), |mut line, c| {
        if is_unsafe(c) { write!(line, "\\u{:04x}", u32::from(c)) } else { line.write_char(c) }
            .ok();
        line
    })
}

/// Writes a message to standard error.
pub(crate) fn say(message: impl Display) {
    for line in message.to_string().split('\n') {
        writeln!(io::stderr(), "{}", inert(line)).ok();
    }
}

pub(crate) fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(value)?;
    // These can only be inside strings, where an escape means the same.
    let plain = line.bytes().all(|byte| byte < 0x7f);
    writeln!(out, "{}", if plain { line } else { inert(line) })
}

pub(crate) fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(inert)));
    if let Some(header) = header {
        table.set_header(header);
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// `1 event`, `2,000 events`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
