//! The scenarios about what a reader may believe.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use parking_lot::Mutex;
use semel::acdp::{
    Algorithm, Checkpoint, Code, Draft, Guard, Identity, PublicKey, Receipt, Remote, Signer,
    SigningKey, Trust, Witness, timestamp,
};
use semel::store::MemoryStore;
use serde_json::{Value, json};

use super::world::{FakeDns, Site, code, key, path, public, publish, someone};

const DID: &str = "did:web:agents.example:analyst";

fn pinning(documents: &[&Value]) -> Trust {
    documents
        .iter()
        .fold(Trust::default(), |mut trust, document| trust.pin(document).unwrap().clone())
}

/// One did:web with an old key and a new one.
struct Rotating {
    old: Identity,
    new: Identity,
}

impl Rotating {
    fn new() -> Self {
        Self {
            old: Identity::web(&format!("{DID}#old"), key()).unwrap(),
            new: Identity::web(&format!("{DID}#new"), key()).unwrap(),
        }
    }

    fn document(&self, current: &[&str], retired: &[&str]) -> Value {
        let keys = [("old", self.old.public_key()), ("new", self.new.public_key())];
        let named = |names: &[&str]| {
            keys.into_iter().filter(|(name, _)| names.contains(name)).collect::<Vec<_>>()
        };
        PublicKey::document(DID, &named(current), &named(retired))
    }
}

fn request(author: &Identity) -> Value {
    author.sign(&public("Signed")).unwrap().as_str().parse().unwrap()
}

/// A registry with one context, and that context as it is served.
async fn served() -> (Site, String, Value) {
    let site = Site::start().await;
    let ctx_id = publish(&site.client(&someone()), &public("Served")).await.unwrap().ctx_id;
    let json = site.get(&path(&ctx_id)).await;
    (site, ctx_id, json)
}

pub(super) async fn overlapping_keys_both_verify() {
    let keys = Rotating::new();
    let verdicts = async |current, retired| {
        let trust = pinning(&[&keys.document(current, retired)]);
        let site = Site::with(|config| config.trust = trust.clone()).await;
        let mut verdicts = Vec::new();
        for author in [&keys.old, &keys.new] {
            let verdict = trust.verify_request(&request(author)).err().map(|error| error.code);
            assert_eq!(
                publish(&site.client(author), &public("Signed"))
                    .await
                    .err()
                    .map(|error| error.code),
                verdict
            );
            verdicts.push(verdict);
        }
        verdicts
    };
    assert_eq!(verdicts(&["old"], &[]).await, [None, Some(Code::KeyResolutionFailed)]);
    assert_eq!(verdicts(&["old", "new"], &[]).await, [None, None]);
    assert_eq!(verdicts(&["new"], &["old"]).await, [Some(Code::KeyNotAuthorized), None]);
}

pub(super) async fn the_guard_refuses_private_addresses() {
    // `admit` connects to nothing.
    let admit = async |url, addresses: &[&str]| {
        Guard::new(FakeDns(addresses.iter().map(|ip| ip.parse().unwrap()).collect()))
            .admit(url)
            .await
    };
    assert_eq!(admit("https://data.example/x", &["93.184.216.34"]).await.unwrap().len(), 1);
    for private in [
        &["169.254.10.10"][..],
        &["10.0.0.1"],
        &["fe80::1"],
        &["::ffff:127.0.0.1"],
        &["93.184.216.34", "192.168.1.1"],
    ] {
        assert_eq!(
            code(admit("https://data.example/x", private).await),
            Code::ForbiddenAddress,
            "{private:?}"
        );
    }
    for url in ["http://data.example/x", "https://127.0.0.1/x", "https://[::1]/x", "file:///x"] {
        assert_eq!(code(admit(url, &["93.184.216.34"]).await), Code::ForbiddenAddress, "{url}");
    }
    Guard::admit_redirect("https://data.example/x", "https://data.example/y").unwrap();
    for elsewhere in
        ["https://data.example:8443/x", "https://other.example/x", "http://data.example/x"]
    {
        assert_eq!(
            code(Guard::admit_redirect("https://data.example/x", elsewhere)),
            Code::ForbiddenAddress
        );
    }

    // Data and DID documents go through it: here every name resolves to this test's own listener.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (site, port) = (Site::start().await, listener.local_addr().unwrap().port());
    let (client, mut draft) = (site.client(&someone()), public("Elsewhere"));
    draft.data_refs =
        vec![json!({ "type": "raw_data", "location": format!("https://data.example:{port}/x") })];
    let context = client.retrieve(&publish(&client, &draft).await.unwrap().ctx_id).await.unwrap();
    assert_eq!(code(client.data(&context, 0).await), Code::ForbiddenAddress);
    let insider =
        site.client(&Identity::web(&format!("did:web:data.example%3A{port}"), key()).unwrap());
    assert!(
        publish(&insider, &public("Inside"))
            .await
            .unwrap_err()
            .message
            .contains("not a public host")
    );
    assert!(listener.accept().is_err());
}

pub(super) async fn a_p256_document_resolves() {
    let author = Identity::web(DID, SigningKey::generate(Algorithm::P256)).unwrap();
    let document = author.document();
    let method = &document["verificationMethod"][0];
    assert_eq!(
        (&method["type"], &method["publicKeyJwk"]["crv"], method.get("publicKeyMultibase")),
        (&json!("JsonWebKey2020"), &json!("P-256"), None)
    );
    assert_eq!(
        pinning(&[&document]).verify_request(&request(&author)).unwrap().fingerprint,
        author.public_key().fingerprint()
    );
    let impostor = Identity::web(DID, SigningKey::generate(Algorithm::P256)).unwrap();
    assert_eq!(
        code(pinning(&[&document]).verify_request(&request(&impostor))),
        Code::InvalidSignature
    );
}

pub(super) async fn a_capability_declaration_verifies() {
    let author = Identity::web(DID, SigningKey::generate(Algorithm::P256)).unwrap();
    let trust = pinning(&[&author.document()]);
    let mut declared = author.seal(json!({ "agent_did": DID, "capability_uri": "urn:example:analysis", "declared_at": timestamp(Utc::now()) })).unwrap();
    assert_eq!(
        (&declared["signature"]["algorithm"], &declared["signature"]["key_id"]),
        (&json!("ecdsa-p256"), &json!(format!("{DID}#key-1")))
    );
    trust.verify_seal(DID, &declared).unwrap();
    assert_eq!(code(trust.verify_seal(someone().did(), &declared)), Code::KeyNotAuthorized);
    declared["capability_uri"] = json!("urn:example:payments");
    assert_eq!(code(trust.verify_seal(DID, &declared)), Code::InvalidSignature);
}

pub(super) async fn a_receipt_binds_its_context() {
    let (site, ctx_id, json) = served().await;
    let context = site.anonymous().build().retrieve(&ctx_id).await.unwrap();
    assert_eq!(context.evidence().receipt, Receipt::Verified);
    let receipt = &json["registry_receipt"];
    for field in ["ctx_id", "lineage_id", "origin_registry", "created_at", "content_hash"] {
        assert_eq!(receipt[field], json["body"][field]);
    }
    assert_eq!(receipt["key_fingerprint"], *context.evidence().key_fingerprint);
    assert_eq!(Trust::default().verify(json).unwrap().evidence().receipt, Receipt::Unchecked);
}

pub(super) async fn a_bad_receipt_is_rejected() {
    let (site, ctx_id, json) = served().await;
    let other = site
        .get(&path(&publish(&site.client(&someone()), &public("Other")).await.unwrap().ctx_id))
        .await;
    let (receipt, registry) = (&json["registry_receipt"], site.registry.identity());
    let with = |field: &str, value: &Value| {
        let mut receipt = receipt.clone();
        receipt[field] = value.clone();
        receipt
    };
    let impostor = Identity::web(registry.key_id(), key()).unwrap();
    let mut bad = vec![
        Value::Null,
        other["registry_receipt"].clone(),
        impostor.seal(receipt.clone()).unwrap(),
        someone().seal(receipt.clone()).unwrap(),
    ];
    let fields = ["ctx_id", "lineage_id", "content_hash", "key_fingerprint"]
        .map(|field| (field, other["registry_receipt"][field].clone()));
    let more = [
        ("created_at", json!("2020-01-01T00:00:00.000Z")),
        ("registry_did", json!("did:web:other.example")),
        ("origin_registry", json!("other.example")),
    ];
    for (field, value) in fields.iter().chain(&more) {
        // Altered, and also signed by the real registry but about something else.
        bad.extend([with(field, value), registry.seal(with(field, value)).unwrap()]);
    }
    for receipt in bad {
        let client = site
            .tampered("/contexts/acdp", move |json| json["registry_receipt"] = receipt.clone())
            .build();
        assert_eq!(code(client.retrieve(&ctx_id).await), Code::InvalidReceipt);
    }
    let stripped = site.tampered("/contexts/acdp", |json| {
        drop(json.as_object_mut().unwrap().remove("registry_receipt"))
    });
    assert_eq!(code(stripped.build().retrieve(&ctx_id).await), Code::InvalidReceipt);
    let swapped = site.tampered("/contexts/acdp", move |json| *json = other.clone());
    assert_eq!(code(swapped.build().retrieve(&ctx_id).await), Code::BadResponse);
}

pub(super) async fn a_retired_key_needs_a_receipt() {
    let keys = Rotating::new();
    let site = Site::with(|config| config.trust = pinning(&[&keys.document(&["old"], &[])])).await;
    let ctx_id = publish(&site.client(&keys.old), &public("Early")).await.unwrap().ctx_id;
    let rotated = pinning(&[&keys.document(&["new"], &["old"])]);
    let context = site.anonymous().trust(rotated.clone()).build().retrieve(&ctx_id).await.unwrap();
    assert!(context.evidence().key_retired);
    assert_eq!(code(rotated.verify(context.body().clone())), Code::KeyNotAuthorized);
    // A receipt that cannot be checked is no receipt.
    assert_eq!(code(rotated.verify(context.json().clone())), Code::KeyNotAuthorized);
    let removed = site.anonymous().trust(pinning(&[&keys.document(&["new"], &[])]));
    assert_eq!(code(removed.build().retrieve(&ctx_id).await), Code::KeyResolutionFailed);
}

pub(super) async fn a_did_key_verifies_offline() {
    let (site, _, json) = served().await;
    let context = Trust::default().verify(json["body"].clone()).unwrap();
    let mut body = json["body"].clone();
    body["title"] = json!("Altered");
    assert_eq!(code(Trust::default().verify(body.clone())), Code::HashMismatch);
    body["content_hash"] = semel::acdp::content_hash(&body).unwrap().into();
    assert_eq!(code(Trust::default().verify(body.clone())), Code::InvalidSignature);
    let resigned = super::wire::signed_again(&someone(), body).parse().unwrap();
    assert_eq!(code(Trust::default().verify(resigned)), Code::KeyNotAuthorized);
    assert_eq!(
        code(publish(&site.client(&someone()), &context.next_version()).await),
        Code::SupersededTarget
    );
}

pub(super) async fn a_retired_receipt_key_verifies_while_listed() {
    let store = Arc::new(MemoryStore::default());
    let before = Site::on(store.clone(), |_| {}).await;
    let ctx_id = publish(&before.client(&someone()), &public("Early")).await.unwrap().ctx_id;
    let after = Site::on(store, |config| config.rotate_key = true).await;
    assert_ne!(after.registry.identity().public_key(), before.registry.identity().public_key());
    assert_eq!(
        after.anonymous().build().retrieve(&ctx_id).await.unwrap().evidence().receipt,
        Receipt::Verified
    );
    let unlisted = after.anonymous().trust(pinning(&[&after.registry.identity().document()]));
    assert_eq!(code(unlisted.build().retrieve(&ctx_id).await), Code::InvalidReceipt);
}

pub(super) async fn log_proofs_hold() {
    let site = Site::start().await;
    let (client, mut ids, mut kept) =
        (site.client(&someone()), Vec::new(), Vec::<Checkpoint>::new());
    for index in 0..11 {
        ids.push(publish(&client, &public("Logged")).await.unwrap().ctx_id);
        kept.push(client.checkpoint(None).await.unwrap());
        for (place, (id, earlier)) in (0..).zip(ids.iter().zip(&kept)) {
            assert_eq!(client.retrieve(id).await.unwrap().evidence().log_index, Some(place));
            assert_eq!(client.checkpoint(Some(earlier)).await.unwrap().tree_size, index + 1);
        }
    }
    let entries = site.get("/log/entries?start=0&end=11").await;
    let leaves: Vec<_> = entries["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| {
            acdp::types::log::decode_sha256_hex(entry["leaf_hash"].as_str().unwrap()).unwrap()
        })
        .collect();
    assert_eq!(
        format!("sha256:{}", hex::encode(acdp::crypto::merkle_tree_hash(&leaves))),
        kept[10].root_hash
    );

    for pointer in ["/inclusion_path/0", "/log_checkpoint/root_hash"] {
        let client = site.tampered("/log/proof", move |json| {
            *json.pointer_mut(pointer).unwrap() = json!(format!("sha256:{}", "0".repeat(64)))
        });
        assert_eq!(code(client.build().retrieve(&ids[2]).await), Code::InvalidLogProof);
    }
    let rewritten = Checkpoint { root_hash: kept[3].root_hash.clone(), ..kept[4].clone() };
    assert_eq!(code(client.checkpoint(Some(&rewritten)).await), Code::InvalidLogProof);
    assert_eq!(
        code(client.checkpoint(Some(&Checkpoint { tree_size: 12, ..rewritten })).await),
        Code::InvalidLogProof
    );
    for query in [
        "",
        "?first=0&second=1",
        "?first=2&second=12",
        "?leaf_index=11",
        "?leaf_index=1&first=1&second=2",
    ] {
        assert_eq!(site.raw(&format!("/log/proof{query}"), &[], None).await.0, 400, "{query}");
    }
}

pub(super) async fn a_head_receipt_follows_its_lineage() {
    let site = Site::start().await;
    let client = site.client(&someone());
    let lineage_id = publish(&client, &public("One")).await.unwrap().lineage_id;
    let first = client.current(&lineage_id).await.unwrap();
    publish(&client, &first.next_version()).await.unwrap();
    let second = client.current(&lineage_id).await.unwrap();
    let receipt = second.json()["lineage_head_receipt"].clone();
    assert_eq!((&receipt["head_version"], second.evidence().head_stale), (&json!(2), Some(false)));

    let shown = async |receipt: Value| {
        site.tampered("/current", move |json| json["lineage_head_receipt"] = receipt.clone())
            .build()
            .current(&lineage_id)
            .await
    };
    let dated = |minutes| {
        let mut receipt = receipt.clone();
        receipt["as_of"] = timestamp(Utc::now() + TimeDelta::minutes(minutes)).into();
        site.registry.identity().seal(receipt).unwrap()
    };
    for bad in [first.json()["lineage_head_receipt"].clone(), Value::Null, dated(10)] {
        assert_eq!(code(shown(bad).await), Code::InvalidReceipt);
    }
    assert_eq!(shown(dated(-10)).await.unwrap().evidence().head_stale, Some(true));
}

pub(super) async fn witnesses_make_a_quorum() {
    let (site, ctx_id, _) = served().await;
    let cosigned = Arc::<Mutex<Vec<Value>>>::default();
    let (listener, told) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), cosigned.clone());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = axum::Router::new().route(
        "/log/witness",
        axum::routing::get(async move || json!({ "witness_signatures": *told.lock() }).to_string()),
    );
    tokio::spawn(axum::serve(listener, routes).into_future());

    let dids = ["did:web:a.example", "did:web:b.example"];
    let [mut a, mut b] = dids
        .map(|did| Witness { identity: Identity::web(did, key()).unwrap(), seen: HashMap::new() });
    let reader = site
        .anonymous()
        .trust(pinning(&[&a.identity.document(), &b.identity.document()]))
        .witnesses(dids, 2);
    let reader = reader
        .registry("a.example", Remote::new(&url).unwrap())
        .registry("b.example", Remote::new(&url).unwrap())
        .build();
    let author = site.client(&someone());

    let twice = [a.cosign(&author).await.unwrap(), a.cosign(&author).await.unwrap()];
    cosigned.lock().extend(twice);
    assert_eq!(code(reader.retrieve(&ctx_id).await), Code::InvalidWitnessCosignature);
    let later = publish(&author, &public("Later")).await.unwrap().ctx_id;
    let honest = b.cosign(&author).await.unwrap();
    cosigned.lock().push(honest.clone());
    assert_eq!(reader.retrieve(&ctx_id).await.unwrap().evidence().witnesses, dids);
    assert_eq!(code(reader.retrieve(&later).await), Code::InvalidWitnessCosignature);

    let mut forked = honest;
    forked["witnessed_checkpoint"]["root_hash"] = json!(format!("sha256:{}", "1".repeat(64)));
    for (cosignature, words) in
        [(forked.clone(), "signature"), (b.identity.seal(forked).unwrap(), "another log")]
    {
        *cosigned.lock().last_mut().unwrap() = cosignature;
        let error = reader.retrieve(&ctx_id).await.unwrap_err();
        assert!(
            error.code == Code::InvalidWitnessCosignature && error.message.contains(words),
            "{error}"
        );
    }
    // A witness that remembers another history signs nothing.
    a.seen.values_mut().for_each(|seen| seen.root_hash = format!("sha256:{}", "1".repeat(64)));
    assert_eq!(code(a.cosign(&author).await), Code::InvalidLogProof);
}

pub(super) async fn a_revoked_key_counts_only_before_its_compromise() {
    let keys = Rotating::new();
    let trust = pinning(&[&keys.document(&["old", "new"], &[])]);
    let site = Site::with(|config| config.trust = trust.clone()).await;
    let (old, new, reader) = (site.client(&keys.old), site.client(&keys.new), || {
        site.anonymous().trust(trust.clone()).build()
    });
    let early =
        reader().retrieve(&publish(&old, &public("Early")).await.unwrap().ctx_id).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    let late =
        reader().retrieve(&publish(&old, &public("Late")).await.unwrap().ctx_id).await.unwrap();

    let revocation = Draft::revocation(&keys.old.public_key().fingerprint(), late.created_at());
    assert_eq!(code(publish(&old, &revocation).await), Code::KeyNotAuthorized);
    // A stranger's word on someone else's key counts for nothing.
    let (strangers, mut offline) =
        (publish(&site.client(&someone()), &revocation).await.unwrap(), trust.clone());
    offline
        .revoke(&reader().retrieve(&strangers.ctx_id).await.unwrap())
        .unwrap()
        .verify(late.body().clone())
        .unwrap();

    let own = publish(&new, &revocation).await.unwrap();
    assert!(reader().retrieve(early.ctx_id()).await.unwrap().evidence().before_compromise);
    assert_eq!(code(reader().retrieve(late.ctx_id()).await), Code::KeyRevoked);
    offline.revoke(&reader().retrieve(&own.ctx_id).await.unwrap()).unwrap();
    assert_eq!(code(offline.verify(early.body().clone())), Code::KeyRevoked);
    // Whoever holds the key cannot undo it by retracting it.
    site.anonymous()
        .identity(keys.old.clone())
        .trust(trust.clone())
        .build()
        .retract(&own.ctx_id, None)
        .await
        .unwrap();
    assert_eq!(code(reader().retrieve(late.ctx_id()).await), Code::KeyRevoked);

    // A did:key has no other key, so its registry speaks for it.
    let lost = key();
    let stolen =
        publish(&site.client(&Identity::key(lost.clone())), &public("Stolen")).await.unwrap();
    let mut attested = Draft::revocation(&lost.public_key().fingerprint(), early.created_at());
    attested.metadata.insert("revoked_key_controller".into(), lost.public_key().did().into());
    publish(&site.client(site.registry.identity()), &attested).await.unwrap();
    assert_eq!(code(reader().retrieve(&stolen.ctx_id).await), Code::KeyRevoked);
}
