//! One spelling for equal values. RFC 8785 will not do, because it rounds numbers to doubles.

use super::{quote, token};

#[derive(Default)]
pub(super) struct Canonical {
    pub(super) text: String,
    pub(super) repeated: Option<String>,
    sort_arrays: bool,
}

pub(super) fn write(text: &str, sort_arrays: bool) -> Canonical {
    let mut out = Canonical { sort_arrays, ..Canonical::default() };
    let mut tokens = token::split(text);
    if let Some(first) = tokens.next() {
        out.value(first, &mut tokens);
    }
    out
}

impl Canonical {
    fn value<'a>(&mut self, first: &str, rest: &mut impl Iterator<Item = &'a str>) {
        match first {
            "{" => self.object(rest),
            "[" => self.array(rest),
            _ if first.contains('\\') => self.text.push_str(&quote(&token::unquote(first))),
            _ => self.text.push_str(first),
        }
    }

    fn array<'a>(&mut self, rest: &mut impl Iterator<Item = &'a str>) {
        self.text.push('[');
        let (start, mut items) = (self.text.len(), Vec::new());
        while let Some(token) = rest.next().filter(|token| *token != "]") {
            self.value(token, rest);
            if self.sort_arrays {
                items.push(self.text.split_off(start));
            }
        }
        items.retain(|item| item != ",");
        items.sort();
        self.text.push_str(&items.join(","));
        self.text.push(']');
    }

    fn object<'a>(&mut self, rest: &mut impl Iterator<Item = &'a str>) {
        let start = self.text.len();
        let mut fields = Vec::new();
        while let Some(name) = rest.find(|token| *token != ",").filter(|token| *token != "}") {
            self.value(name, rest);
            self.text.push(':');
            if let Some(first) = rest.nth(1) {
                self.value(first, rest);
            }
            fields.push((token::unquote(name), self.text.split_off(start)));
        }
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = fields.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            self.repeated = Some(pair[0].0.to_string());
        }
        self.text.push('{');
        for (index, (_, field)) in fields.iter().enumerate() {
            self.text.push_str(if index == 0 { "" } else { "," });
            self.text.push_str(field);
        }
        self.text.push('}');
    }
}

/// A number's sign, significant digits and power of ten: the same for `1.50`, `1.5` and `15e-1`.
pub(super) fn decimal(number: &str) -> (bool, String, i64) {
    let unsigned = number.trim_start_matches('-');
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_matches('0');
    if significant.is_empty() {
        return (false, String::new(), 0);
    }
    let shift = whole.len() as i64 - digits.trim_end_matches('0').len() as i64;
    let power = exponent.parse().unwrap_or(i64::MAX).saturating_add(shift);
    (number.starts_with('-'), significant.into(), power)
}
