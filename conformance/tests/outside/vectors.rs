//! Each file in the folder that `ACDP_VECTORS` names must be understood, and pass.

use semel::acdp::{
    Algorithm, Checkpoint, Code, Identity, Signer, SigningKey, Trust, canonical, content_hash,
    lineage_id, timestamp,
};
use serde_json::{Value, json};

const REGISTRY: &str = "registry.example.com";

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn key(pair: &Value) -> SigningKey {
    let (algorithm, secret) = match pair.get("private_scalar_hex") {
        Some(scalar) => (Algorithm::P256, scalar),
        None => (Algorithm::Ed25519, &pair["private_seed_hex"]),
    };
    SigningKey::from_bytes(algorithm, &hex::decode(text(secret)).unwrap().try_into().unwrap())
        .unwrap()
}

fn identity(key_id: &Value, pair: &Value) -> (Identity, Trust) {
    let identity = if text(key_id).starts_with("did:key:") {
        Identity::key(key(pair))
    } else {
        Identity::web(text(key_id), key(pair)).unwrap()
    };
    assert_eq!(identity.key_id(), key_id);
    let trust = Trust::default().pin(&identity.document()).unwrap().clone();
    (identity, trust)
}

#[track_caller]
fn check_form(value: &Value, expected: &Value) {
    assert_eq!(String::from_utf8(canonical(value).unwrap()).unwrap(), text(expected));
}

#[track_caller]
fn seal(signer: &Identity, unsigned: &Value, form: &Value, signature: &Value) -> Value {
    check_form(unsigned, form);
    let sealed = signer.seal(unsigned.clone()).unwrap();
    assert_eq!(sealed["signature"]["value"], *signature);
    sealed
}

fn body(file: &Value, vector: &Value) {
    let (expected, content) = (&vector["expected"], &vector["producer_content"]);
    let request = &expected["publish_request_body"];
    let (author, mut trust) = identity(&request["signature"]["key_id"], &file["test_keypair"]);
    check_form(content, &expected["canonical_form"]);
    assert_eq!(content_hash(content).unwrap(), expected["content_hash"]);
    if expected.get("error_code").is_some() {
        // A signature in DER.
        let signature = serde_json::from_value(request["signature"].clone()).unwrap();
        assert_eq!(
            trust
                .verify_signature(author.did(), &signature, text(&request["content_hash"]))
                .unwrap_err()
                .code,
            Code::InvalidSignature
        );
        return;
    }
    assert_eq!(
        author.signature(text(&expected["signature_input"])).unwrap().value,
        expected["signature_value_base64"]
    );
    trust.verify_request(request).unwrap();
    let mut served = request.clone();
    let assigned = vector["registry_assigned"].as_object().unwrap().clone();
    // A note there is for the reader of the vector.
    served.as_object_mut().unwrap().extend(assigned.into_iter().filter(|(name, _)| name != "note"));
    let context = trust.verify(served).unwrap();
    if content["type"] == "key-revocation" {
        assert_eq!(context.evidence().key_fingerprint, file["test_keypair"]["key_fingerprint"]);
        trust.revoke(&context).unwrap();
    }
}

fn check(name: &str, file: &Value, vector: &Value) {
    let (input, expected) = (&vector["input"], &vector["expected"]);
    let registry =
        || identity(&file["registry_test_keypair"]["key_id"], &file["registry_test_keypair"]);
    let (form, signature) = (&expected["canonical_form"], &expected["signature_value_base64"]);
    match name {
        _ if expected.get("lineage_id").is_some() => {
            assert_eq!(lineage_id(text(&input["ctx_id"])), expected["lineage_id"])
        }
        "can-007" => {
            let example = text(&vector["example_created_at"]);
            let clock = vector
                .get("registry_clock_at_acceptance")
                .map_or(example, text)
                .split(' ')
                .next()
                .unwrap();
            let written = timestamp(clock.parse().unwrap());
            // A whole second may be written with no fraction.
            let conforms = written == example || written.replace(".000Z", "Z") == example;
            assert_eq!(conforms, text(&expected["registry_compliance"]).starts_with("conformant"));
        }
        _ if name.starts_with("can-") => {
            check_form(input, form);
            if let Some(hash) = expected.get("content_hash_field_value") {
                assert_eq!(
                    content_hash(vector.get("stored_body").unwrap_or(input)).unwrap(),
                    *hash
                );
            }
        }
        "fp-001" => {
            let bytes = hex::decode(text(&input["public_key_hex"])).unwrap();
            let key = match text(&vector["algorithm"]) {
                "ed25519" => semel::acdp::PublicKey::Ed25519(bytes[..].try_into().unwrap()),
                _ => semel::acdp::PublicKey::P256(bytes[..].try_into().unwrap()),
            };
            assert_eq!(key.fingerprint(), expected["key_fingerprint"]);
        }
        "sig-001" | "sig-002" | "sig-003" | "rev-001" => body(file, vector),
        "rcpt-001" | "lhr-001" => {
            let (registry, trust) = registry();
            let sealed = seal(&registry, &vector["receipt_unsigned"], form, signature);
            assert_eq!(
                Some(&sealed),
                expected.get("registry_receipt").or(expected.get("lineage_head_receipt"))
            );
            trust.verify_seal(registry.did(), &sealed).unwrap();
        }
        "log-001" => {
            let (registry, trust) = registry();
            let sealed = seal(
                &registry,
                &vector["checkpoint_unsigned"],
                &expected["checkpoint_canonical_form"],
                signature,
            );
            assert_eq!(
                trust.verify_checkpoint(REGISTRY, &sealed).unwrap().root_hash,
                expected["root_hash"]
            );
            for (index, leaf) in vector["leaves"].as_array().unwrap().iter().enumerate() {
                check_form(leaf, &expected["leaf_canonical_forms"][index]);
            }
        }
        "log-003" => {
            let (registry, trust) = registry();
            let [first, second] = ["first", "second"].map(|which| {
                let (form, signature) = (
                    &expected[format!("{which}_checkpoint_canonical_form")],
                    &expected[format!("{which}_signature_value_base64")],
                );
                seal(&registry, &vector[format!("{which}_checkpoint_unsigned")], form, signature)
            });
            let (earlier, mut proof) = (
                trust.verify_checkpoint(REGISTRY, &first).unwrap(),
                expected["consistency_proof_response"].clone(),
            );
            proof["log_checkpoint"] = second;
            assert_eq!(
                trust.verify_consistency(REGISTRY, &earlier, &proof).unwrap().root_hash,
                expected["second_root_hash"]
            );
        }
        "wit-001" | "wit-003" => {
            let (unsigned, pair) = (
                &vector["cosignature_unsigned"],
                vector.get("witness_test_keypair").unwrap_or(&file["witness_test_keypair"]),
            );
            assert_eq!(key(pair).public_key().algorithm(), Algorithm::Ed25519);
            let (witness, trust) =
                identity(&json!(format!("{}#key", text(&unsigned["witness_id"]))), pair);
            let Checkpoint { root_hash, .. } = trust
                .verify_cosignature(witness.did(), &seal(&witness, unsigned, form, signature))
                .unwrap();
            assert_eq!(root_hash, file["expected_quorum"]["root_hash"]);
        }
        _ => panic!("nothing here checks {name}"),
    }
}

#[test]
fn all_pass() {
    let folder = std::env::var("ACDP_VECTORS")
        .expect("set ACDP_VECTORS to a folder of the specification's golden vectors");
    let mut count = 0;
    for path in std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "json"))
    {
        let file: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        for vector in file["vectors"].as_array().unwrap() {
            println!("{}: {}", file["id"], vector["name"]);
            check(text(&file["id"]), &file, vector);
            count += 1;
        }
    }
    assert!(count > 0, "the folder has no vectors");
    println!("{count} vectors pass");
}
