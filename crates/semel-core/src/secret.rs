use std::fmt;

/// Shorter values are placeholders such as `none`, and hiding them would mangle ordinary text.
const SHORTEST: usize = 8;

/// A credential. It cannot be printed or serialized, so it reaches no store or log by accident.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Wraps a credential, without the space or newline that a file or shell leaves around it.
    pub fn new(value: &str) -> Self {
        Self(value.trim().into())
    }

    /// The credential, for sending.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Hides these credentials in text that came back from whoever was given them.
    pub fn scrub<'a>(secrets: impl IntoIterator<Item = &'a Self>, mut text: String) -> String {
        // A header's value may be `Bearer TOKEN` and its echo the token alone.
        let forms = secrets
            .into_iter()
            .flat_map(|secret| [&*secret.0, secret.0.rsplit(' ').next().unwrap_or("")]);
        for form in forms.filter(|form| form.len() >= SHORTEST) {
            let escaped = crate::Json::string(form).to_string();
            let escaped = &escaped[1..escaped.len() - 1];
            for spelling in [form, escaped, &escaped.replace('/', "\\/")] {
                if text.contains(spelling) {
                    text = text.replace(spelling, "[secret]");
                }
            }
        }
        text
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}
