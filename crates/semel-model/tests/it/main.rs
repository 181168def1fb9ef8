//! The model client on its own, against a provider on loopback.

mod codecs;
mod faults;
mod provider;
mod recording;
