use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use semel_core::{Json, Schema, Secret};
use serde_json::{Value, json};

use crate::json;

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "[ a\"\\\\\n\u{0}{}\\[\\],:ué😀]{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        let fields = prop::collection::vec(("[ab\"\\\\:]{0,3}", inner.clone()), 0..4);
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(Value::from),
            fields.prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn agrees_with_serde_json(value in values()) {
        let parsed = json(&format!("{value:#}"));
        prop_assert_eq!(parsed.as_str(), value.to_string());
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        prop_assert_eq!(parsed.canonical(), sorted.to_string());
        for (name, field) in value.as_object().into_iter().flatten() {
            prop_assert_eq!(parsed.field(name), Some(field.clone().into()));
        }
    }

    #[test]
    fn any_text_is_refused_or_usable(text in r#"["\\ud8c0{}\[\]:,é1 ]{0,24}"#) {
        for text in [format!("\"{text}\""), text] {
            if let Ok(parsed) = text.parse::<Json>() {
                prop_assert!(parsed.parse::<Value>().is_ok());
                prop_assert!(parsed.canonical().parse::<Json>().is_ok());
            }
        }
    }
}

#[test]
fn numbers_stay_as_written() {
    let text = r#"{"b":123456789012345678901234567890,"a":[1.10,1e400,-0]}"#;
    assert_eq!(Json::of(&json(text)).unwrap().as_str(), text);
    assert_eq!(
        json(text).canonical(),
        r#"{"a":[1.10,1e400,-0],"b":123456789012345678901234567890}"#
    );
}

#[test]
fn a_type_that_would_round_a_number_refuses_it() {
    assert_eq!(
        json("[1.50,15e-1,0.1,100,0.00]").parse_exact::<Vec<f64>>().unwrap().1.as_str(),
        "[1.5,1.5,0.1,100.0,0.0]"
    );
    for lossy in ["9007199254740993", "0.10000000000000000001"] {
        let error = json(lossy).parse_exact::<f64>().unwrap_err();
        assert_eq!(error.to_string(), format!("the number {lossy} cannot be kept exactly"));
    }
    assert!(json("123456789012345678901234567890").parse_exact::<Value>().is_err());
}

#[test]
fn half_a_surrogate_pair_becomes_the_replacement_character() {
    let mended = json(r#""a\ud83d b\ude00 \ud83d\ude00 \\ud83d""#);
    assert_eq!(mended.as_string().unwrap(), "a\u{fffd} b\u{fffd} 😀 \\ud83d");
}

#[test]
fn nesting_without_end_is_refused_and_does_not_overflow_the_stack() {
    let text = "[".repeat(1_000_000) + &"]".repeat(1_000_000);
    assert!(text.parse::<Json>().unwrap_err().to_string().contains("1000000 levels"));
}

#[test]
fn a_schema_names_the_field_at_fault_and_refuses_a_repeated_one() {
    let schema = Schema::new(
        json!({ "properties": { "cents": { "maximum": 100 } }, "required": ["cents"] }),
    )
    .unwrap();
    assert_eq!(schema.check(&json(r#"{"cents":5}"#)), Ok(()));
    insta::assert_snapshot!(schema.check(&json(r#"{"cents":500}"#)).unwrap_err(), @"`cents`: value is greater than the maximum of 100");
    insta::assert_snapshot!(schema.check(&json("{}")).unwrap_err(), @r#""cents" is a required property"#);
    insta::assert_snapshot!(schema.check(&json(r#"{"cents":500,"c\u0065nts":5}"#)).unwrap_err(), @r#"the field "cents" is given twice"#);
}

#[test]
fn a_secret_is_hidden_in_each_spelling() {
    let secret = Secret::new("Bearer abc/def\"ghi\n");
    let text = r#"Bearer abc/def"ghi, abc/def\"ghi, abc\/def\"ghi"#;
    assert_eq!(Secret::scrub([&secret], text.into()), "[secret], [secret], [secret]");
    assert_eq!(format!("{secret:?}"), "[secret]");
}

#[test]
fn an_embedded_raw_value_is_made_safe_too() {
    let of = |text: &str| {
        Json::of(&serde_json::value::RawValue::from_string(text.into()).unwrap()).unwrap()
    };
    assert_eq!(of("[1,\n\"\\ud83d\"]").as_str(), r#"[1,"\ufffd"]"#);
    assert_eq!(of(r#"{"é" : 1 , "b" : "x" }"#).field("b"), Some(Json::string("x")));
}
