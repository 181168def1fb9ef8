use semel_core::{ByteSize, Event, Json, Settings};

use crate::json;

fn read(text: &str) -> Result<Event, String> {
    let mut settings = Settings::default();
    settings.limits.event = ByteSize::kib(2);
    Event::from_json(json(text), &settings).map_err(|error| error.to_string())
}

#[test]
fn an_integer_key_is_the_same_key_as_its_digits_and_is_written_as_it_came() {
    let wide = "123456789012345678901234567890";
    let (number, text) = (
        read(&format!(r#"{{"key":{wide}}}"#)).unwrap(),
        read(&format!(r#"{{"key":"{wide}"}}"#)).unwrap(),
    );
    assert_eq!(number.key, text.key);
    assert_eq!(
        Json::of(&(number.key, text.key)).unwrap().as_str(),
        format!(r#"[{wide},"{wide}"]"#)
    );
}

#[test]
fn a_key_can_be_a_nested_field() {
    let settings = Settings { key: "labels.team".into(), ..Settings::default() };
    let event =
        Event::from_json(json(r#"{"labels":{"team":"data"},"id":null}"#), &settings).unwrap();
    assert_eq!((event.key.as_str(), event.id), ("data", None));
}

#[test]
fn limits_are_met_exactly() {
    let key = |size| format!(r#"{{"key":"{}"}}"#, "k".repeat(size));
    let nested = |depth: usize| {
        format!(r#"{{"key":1,"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
    };
    let sized = |size: usize| format!(r#"{{"key":1,"a":"{}"}}"#, "x".repeat(size - 16));
    assert!([key(1024), nested(100), sized(2048)].iter().all(|text| read(text).is_ok()));
    let refusals = [key(1025), nested(101), sized(2049)].map(|text| read(&text).unwrap_err());
    insta::assert_snapshot!(refusals.join("\n"), @"
    the key is 1025 bytes, over the limit of 1.0 KiB (`limits.key`)
    the event nests 101 levels deep, over the limit of 100 (`limits.json_depth`)
    the event is 2049 bytes, over the limit of 2.0 KiB (`limits.event`)
    ");
}

#[test]
fn a_bad_event_is_refused_with_its_cause() {
    let bad = [
        "[]",
        "{}",
        r#"{"key":1.5}"#,
        r#"{"key":1,"id":true}"#,
        r#"{"key":""}"#,
        r#"{"key":"a\u0000"}"#,
    ];
    insta::assert_snapshot!(bad.map(|text| read(text).unwrap_err()).join("\n"), @r#"
    an event must be a JSON object, in curly brackets
    the event has no "key" field; add it, or set the agent's `key` to the field that groups your events
    the event's "key" field must be a string or an integer
    the event's "id" field must be a string or an integer
    the event's key must not be empty or hold a NUL character
    the event's key must not be empty or hold a NUL character
    "#);
}
