use std::io::Write;
use std::process::{Command, Stdio};

use semel::acdp::{Algorithm, Draft, Identity, Signer, SigningKey, Visibility};
use serde_json::{Value, json};

fn check(cases: &Value) -> Value {
    let python = std::env::var("ACDP_PYTHON")
        .expect("`cargo xtask test` sets ACDP_PYTHON to a Python with jcs and cryptography");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/verify.py");
    let mut child = Command::new(python)
        .arg(script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(cases.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn it_verifies_what_we_sign_and_reads_our_keys() {
    let mut random = fastrand::Rng::with_seed(4);
    for algorithm in [Algorithm::Ed25519, Algorithm::P256] {
        let key = SigningKey::generate(algorithm);
        let author = Identity::key(key.clone());
        let mut sign = |_| {
            let text: String = (0..20)
                .map(|_| {
                    random
                        .choice(['a', '"', '\\', '\n', '\u{7f}', 'é', '\u{2028}', '\u{ffee}', '🌊'])
                        .unwrap()
                })
                .collect();
            let mut draft = Draft::new(&text, Visibility::Public).with_answer(&text).unwrap();
            let numbers = [random.f64(), random.f64() * 1e15, random.f64() * 1e-9, -0.0, 100.0];
            draft.metadata.extend([
                (text.replace('🌊', ""), json!(numbers)),
                ("z".into(), json!({ "é": null, "a": (1_u64 << 53) - 1 })),
            ]);
            author.sign(&draft).unwrap().as_str().parse::<Value>().unwrap()
        };
        let mut requests: Vec<_> = (0..102).map(&mut sign).collect();
        requests[100]["title"] = json!("altered");
        requests[101]["signature"] = requests[0]["signature"].clone();

        let answer = check(
            &json!({ "pem": key.to_pem(), "document": author.document(), "requests": requests }),
        );
        assert_eq!(
            answer["verdicts"],
            json!([vec!["ok"; 100], vec!["hash", "signature"]].concat())
        );
        assert_eq!(
            SigningKey::from_pem(answer["pem"].as_str().unwrap()).unwrap().public_key(),
            key.public_key()
        );
    }
}
