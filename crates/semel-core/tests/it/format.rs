//! Stored bytes. A change to any vector here needs a new format version and a migration.

use semel_core::record::{self, Admitted, RecordError};
use semel_core::{ActivationId, Digest, Event, IntentId};

use crate::json;

#[test]
fn digests_and_ids_do_not_change() {
    let digest = Digest::of(&("model", 7_u32));
    insta::assert_snapshot!(format!("{digest} {}", IntentId::new(7, digest)), @"0c8a055a8eb440588dbe10d3b145b11e i7-0c8a055a8eb440588dbe");
}

#[test]
fn an_event_record_does_not_change() {
    let event = Event::new("k", json("[1.0]")).with_id(7_u64);
    let bytes = record::encode(&Admitted {
        id: ActivationId::new(300, Digest([9; 16])),
        agent: "a".into(),
        event: event.clone(),
        at: semel_core::Timestamp::from_millis(5),
        position: 6,
    });
    assert_eq!(
        &bytes[..],
        b"\x01\xac\x02\t\t\t\t\t\t\t\t\t\t\x01a\x01k\x00\x01\x017\x01\x05[1.0]\x05\x06"
    );
    assert_eq!(record::decode::<Admitted>(&bytes).unwrap().event, event);
}

#[test]
fn a_newer_or_damaged_record_is_an_error() {
    assert!(matches!(record::decode::<u8>(&[2, 0]), Err(RecordError::Newer(2))));
    assert!(matches!(record::decode::<String>(&[1, 9, b'a']), Err(RecordError::Damaged)));
}

#[test]
fn an_id_reads_back_and_one_of_another_kind_does_not() {
    let id = IntentId::new(12, Digest::of(&1_u8));
    assert_eq!(id.to_string().parse::<IntentId>().unwrap(), id);
    assert!(id.to_string().parse::<ActivationId>().is_err());
    assert!(
        ["", "i", "i1-", "i1-é", "i-00000000000000000000"]
            .iter()
            .all(|text| text.parse::<IntentId>().is_err())
    );
}
