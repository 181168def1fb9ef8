use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::record;

/// A 128-bit BLAKE3 digest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    /// The digest of a value's stored form. Put JSON through [`Json::canonical`] first.
    ///
    /// [`Json::canonical`]: crate::Json::canonical
    pub fn of(value: &impl Serialize) -> Self {
        let mut bytes = Vec::with_capacity(record::size(value));
        record::append(&mut bytes, value);
        let hash = blake3::hash(&bytes);
        Self(std::array::from_fn(|i| hash.as_bytes()[i]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return Deserialize::deserialize(from).map(Self);
        }
        u128::from_str_radix(&String::deserialize(from)?, 16)
            .map(|bits| Self(bits.to_be_bytes()))
            .map_err(de::Error::custom)
    }
}

/// Text that is not an id of the kind asked for.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {kind} id; those look like `{prefix}7-5d41402abc4b2a76b971`")]
pub struct IdError {
    text: String,
    kind: &'static str,
    prefix: char,
}

const TAG: usize = 10;

// An id carries its activation's number in the clear, so that a runner finds it with no index.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $kind:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64, [u8; TAG]);

        impl $name {
            /// The id with this activation number and the start of this digest.
            pub fn new(number: u64, digest: Digest) -> Self {
                Self(number, std::array::from_fn(|i| digest.0[i]))
            }

            /// The activation's number, which never repeats in one store.
            pub fn number(self) -> u64 {
                self.0
            }

            /// The part that comes from the digest.
            pub fn tag(self) -> [u8; TAG] {
                self.1
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}-", $prefix, self.0)?;
                self.1.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = IdError;

            fn from_str(text: &str) -> Result<Self, IdError> {
                parse(text, $prefix)
                    .map(|(number, digest)| Self::new(number, digest))
                    .ok_or_else(|| IdError { text: text.into(), kind: $kind, prefix: $prefix })
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { (self.0, self.1).serialize(to) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    String::deserialize(from)?.parse().map_err(de::Error::custom)
                } else {
                    Deserialize::deserialize(from).map(|(number, tag)| Self(number, tag))
                }
            }
        }
    };
}

id! {
    /// Names the handling of one event. It derives from the store's random id, the agent, the key
    /// and the activation's number.
    ActivationId, 'a', "an activation"
}

id! {
    /// Names one effect, approval or sleep. For an effect it is also the idempotency key.
    IntentId, 'i', "an approval or effect"
}

fn parse(text: &str, prefix: char) -> Option<(u64, Digest)> {
    let (number, tag) = text.strip_prefix(prefix)?.split_once('-')?;
    let bits = u128::from_str_radix(tag, 16).ok().filter(|_| tag.len() == 2 * TAG)?;
    Some((number.parse().ok()?, Digest((bits << (8 * (16 - TAG))).to_be_bytes())))
}
