//! The canonical form, and what is derived from it.

use acdp_types::CtxId;
use chrono::{DateTime, Utc};
use serde_json::Value;

use crate::{Code, Error};

/// The largest integer that every implementation of RFC 8785 writes alike.
const SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

/// A value's RFC 8785 form.
pub fn canonical(value: &Value) -> Result<Vec<u8>, Error> {
    Ok(acdp_crypto::try_canonicalize_value(value)?)
}

/// The hash that an author signs. It leaves out the signature and what a registry assigns.
pub fn content_hash(body: &Value) -> Result<String, Error> {
    Ok(acdp_crypto::compute_content_hash(body)?.0)
}

/// The id of the lineage that starts with this context.
pub fn lineage_id(first: &str) -> String {
    acdp_crypto::derive_lineage_id(&CtxId(first.into())).0
}

/// A time as the protocol writes it: UTC, cut to the millisecond.
pub fn timestamp(time: DateTime<Utc>) -> String {
    acdp_primitives::time::fmt_rfc3339_ms(time)
}

/// The hash that is signed for anything other than a body. It leaves out only the signature.
pub(crate) fn seal_hash(object: &Value) -> Result<String, Error> {
    Ok(acdp_types::RegistryReceipt::preimage_hash_of_value(object)?.0)
}

/// Checks a body against the hash that it claims, and names a usual slip if one explains a mismatch.
pub fn verify_hash(body: &Value) -> Result<(), Error> {
    let (claimed, found) = (body["content_hash"].as_str().unwrap_or_default(), content_hash(body)?);
    if found == claimed {
        return Ok(());
    }
    let explains = |pointer: &str, value: Option<Value>| {
        let (mut body, (parent, name)) = (body.clone(), pointer.rsplit_once('/')?);
        let fields = body.pointer_mut(parent)?.as_object_mut()?;
        match value {
            Some(value) => fields.insert(name.into(), value),
            None => fields.remove(name),
        };
        (content_hash(&body).ok()? == claimed).then_some(())
    };
    let mut versions = (1..=5).map(|minor| Some(format!("0.{minor}.0").into())).chain([None]);
    let is_too_fine = |pointer: &&str| {
        let time = body.pointer(pointer).and_then(|time| time.as_str()?.parse().ok());
        time.and_then(|time| explains(pointer, Some(timestamp(time).into()))).is_some()
    };
    let cause = if versions.any(|version| explains("/acdp_version", version).is_some()) {
        "`acdp_version` was added, removed or changed after hashing"
    } else if ["/expires_at", "/data_period/start", "/data_period/end"].iter().any(is_too_fine) {
        "a time was hashed to the millisecond, and is written otherwise"
    } else {
        "it has changed since it was signed"
    };
    Err(Error::new(
        Code::HashMismatch,
        format_args!("the content hashes to {found}, and claims {claimed}: {cause}"),
    ))
}

/// Refuses what other implementations would hash differently, so that nobody could verify it.
pub(crate) fn check_portable(what: &str, value: &Value) -> Result<(), Error> {
    let refuse = |cause| Err(Error::new(Code::SchemaViolation, format_args!("{what} {cause}")));
    match value {
        Value::Number(number)
            if number.as_f64().is_none_or(|number| number.abs() > SAFE_INTEGER) =>
        {
            refuse(format!(
                "holds the number {number}, which is too large to be hashed exactly; put it in a string"
            ))
        }
        Value::Array(items) => items.iter().try_for_each(|item| check_portable(what, item)),
        Value::Object(fields) => fields.iter().try_for_each(|(name, value)| {
            // These sort in one order as UTF-8 and in another as UTF-16, and implementations differ.
            match name.chars().any(|c| c > '\u{ffff}') {
                true => refuse(format!(
                    "has the field {name:?}, whose name has an emoji or a like character; rename it"
                )),
                false => check_portable(what, value),
            }
        }),
        _ => Ok(()),
    }
}
