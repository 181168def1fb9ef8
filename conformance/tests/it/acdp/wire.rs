//! The scenarios about what a registry takes and refuses.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use semel::acdp::{
    Algorithm, Code, Identity, Lifecycle, Previous, Query, SigningKey, Status, Trust, content_hash,
};
use semel::registry::{Access, Config, Registry};
use semel::store::MemoryStore;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::world::{Site, code, path, public, publish, someone};

/// Hashes and signs a request again, after it has been changed by hand.
pub(super) fn signed_again(author: &Identity, mut request: Value) -> String {
    let hash = content_hash(&request).unwrap();
    request["signature"] = json!(author.signature(&hash).unwrap());
    request["content_hash"] = hash.into();
    request.to_string()
}

async fn refusal(site: &Site, request: &str) -> (u16, String) {
    let (status, body) = site.raw("/contexts", &[], Some(request)).await;
    (
        status,
        format!(
            "{} {}",
            body["error"]["code"].as_str().unwrap(),
            body["error"]["details"]["reason"].as_str().unwrap_or("-")
        ),
    )
}

pub(super) async fn p256_signs_and_publishes() {
    let (site, author) =
        (Site::start().await, Identity::key(SigningKey::generate(Algorithm::P256)));
    let signed = author.sign(&public("Curve")).unwrap();
    let request: Value = signed.as_str().parse().unwrap();
    assert_eq!(
        Trust::default().verify_request(&request).unwrap().fingerprint,
        author.public_key().fingerprint()
    );
    assert_eq!(
        (&request["signature"]["algorithm"], request["signature"]["value"].as_str().unwrap().len()),
        (&json!("ecdsa-p256"), 88)
    );
    let client = site.client(&author);
    let context =
        client.retrieve(&client.publish(&signed, None).await.unwrap().ctx_id).await.unwrap();
    assert_eq!(context.body()["signature"], request["signature"]);
}

pub(super) async fn a_version_supersedes_another() {
    let (site, author) = (Site::start().await, someone());
    let client = site.client(&author);
    let (first, other) = (
        publish(&client, &public("One")).await.unwrap(),
        publish(&client, &public("Other")).await.unwrap(),
    );
    let mut guarded: Value = author.sign(&public("One")).unwrap().as_str().parse().unwrap();
    guarded["lineage_id"] = json!(first.lineage_id);
    assert_eq!(refusal(&site, &guarded.to_string()).await, (400, "schema_violation -".into()));

    let next = |previous| {
        let mut draft = public("Two");
        draft.supersedes = Some(previous);
        author.sign(&draft).unwrap()
    };
    let astray = next(Previous { lineage_id: other.lineage_id, ..first.as_previous() });
    assert_eq!(
        refusal(&site, astray.as_str()).await,
        (400, "superseded_target lineage_mismatch".into())
    );
    assert_eq!(
        refusal(&site, next(Previous { version: 2, ..first.as_previous() }).as_str()).await,
        (409, "superseded_target version_mismatch".into())
    );
    let second = client.publish(&next(first.as_previous()), None).await.unwrap();
    assert_eq!((second.version, &second.lineage_id), (2, &first.lineage_id));
    assert_eq!(
        refusal(&site, next(first.as_previous()).as_str()).await,
        (409, "superseded_target already_superseded".into())
    );

    let versions = client.lineage(&first.lineage_id).await.unwrap();
    assert!(
        versions.iter().map(|version| version.status()).eq([Status::Superseded, Status::Active])
    );
    assert_eq!(client.current(&first.lineage_id).await.unwrap().ctx_id(), second.ctx_id);
}

pub(super) async fn a_stranger_cannot_supersede() {
    let (site, helper) = (Site::start().await, someone());
    let (author, mut draft) = (site.client(&someone()), public("Mine"));
    draft.contributors = vec![helper.did().into()];
    let next = author
        .retrieve(&publish(&author, &draft).await.unwrap().ctx_id)
        .await
        .unwrap()
        .next_version();
    let refused = publish(&site.client(&someone()), &next).await.unwrap_err();
    assert_eq!(
        (refused.code, refused.reason.as_deref()),
        (Code::SupersededTarget, Some("not_found"))
    );
    assert_eq!(publish(&site.client(&helper), &next).await.unwrap().version, 2);
}

pub(super) async fn an_idempotency_key_gives_one_context() {
    let (site, author) = (Site::start().await, someone());
    let (client, signed) = (site.client(&author), author.sign(&public("Once")).unwrap());
    let together =
        futures_util::future::try_join_all((0..8).map(|_| client.publish(&signed, Some("k"))))
            .await
            .unwrap();
    assert!(together.iter().all(|published| *published == together[0]) && site.size().await == 1);
    assert_eq!(
        code(client.publish(&author.sign(&public("Other")).unwrap(), Some("k")).await),
        Code::DuplicatePublish
    );

    let other = someone();
    assert_ne!(
        client.publish(&other.sign(&public("Once")).unwrap(), Some("k")).await.unwrap().ctx_id,
        together[0].ctx_id
    );
    assert_ne!(client.publish(&signed, None).await.unwrap().ctx_id, together[0].ctx_id);
}

pub(super) async fn the_default_tenant_is_reserved() {
    let site = Site::start().await;
    let claimant = site.anonymous().identity(someone()).tenant("default").build();
    assert_eq!(code(publish(&claimant, &public("Mine")).await), Code::SchemaViolation);
    assert_eq!(code(claimant.search(&Query::default()).await), Code::SchemaViolation);

    let mut config = Config::default();
    config
        .access
        .insert(Access::default())
        .tenants
        .insert(someone().did().into(), "default".into());
    assert_eq!(
        code(Registry::open(std::sync::Arc::new(MemoryStore::default()), config)),
        Code::Setup
    );
}

pub(super) async fn a_hash_mismatch_is_diagnosed() {
    let (site, author) = (Site::start().await, someone());
    let mut draft = public("Exact");
    draft.expires_at = Some("2099-01-01T00:00:00.123456Z".parse().unwrap());
    let request: Value = author.sign(&draft).unwrap().as_str().parse().unwrap();
    assert_eq!(request["expires_at"], "2099-01-01T00:00:00.123Z");
    let altered = |alter: fn(&mut Value)| {
        let mut request = request.clone();
        alter(&mut request);
        let error = Trust::default().verify_request(&request).unwrap_err();
        assert_eq!(error.code, Code::HashMismatch);
        (request.to_string(), error.message)
    };
    let (_, diagnosis) =
        altered(|request| drop(request.as_object_mut().unwrap().remove("acdp_version")));
    assert!(diagnosis.contains("acdp_version"), "{diagnosis}");
    let (_, diagnosis) =
        altered(|request| request["expires_at"] = json!("2099-01-01T00:00:00.123456Z"));
    assert!(diagnosis.contains("millisecond"), "{diagnosis}");
    assert_eq!(
        refusal(&site, &altered(|request| request["title"] = json!("Other")).0).await,
        (400, "hash_mismatch -".into())
    );
}

pub(super) async fn a_context_is_retracted_and_republished() {
    let (site, author) = (Site::start().await, someone());
    let client = site.client(&author);
    let own = publish(&client, &public("Claim")).await.unwrap();
    let found = async |status| {
        client.search(&Query { status, ..Query::default() }).await.unwrap().matches.len()
    };
    assert_eq!(code(client.republish(&own.ctx_id, None).await), Code::InvalidLifecycleTransition);
    assert_eq!(code(site.client(&someone()).retract(&own.ctx_id, None).await), Code::NotAuthorized);

    let event = json!({ "event": author.lifecycle_event(&own.ctx_id, Lifecycle::Retracted, Some("wrong")).unwrap() });
    let send = async |event: &Value| {
        site.raw(&format!("{}/retract", path(&own.ctx_id)), &[], Some(&event.to_string())).await
    };
    let mut forged = event.clone();
    forged["event"]["reason"] = json!("other");
    assert_eq!(send(&forged).await.1["error"]["code"], "invalid_signature");
    assert_eq!(
        send(&json!({ "event": event["event"], "title": "New" })).await.1["error"]["code"],
        "immutable_field"
    );
    assert_eq!((send(&event).await.0, send(&event).await.0), (200, 200));

    assert_eq!(code(client.retrieve(&own.ctx_id).await), Code::Retracted);
    assert_eq!(client.inspect(&own.ctx_id).await.unwrap().content_hash(), own.content_hash);
    assert_eq!((found(None).await, found(Some(Status::Retracted)).await), (0, 1));
    assert_eq!(code(client.current(&own.lineage_id).await), Code::NotFound);
    let again = json!({ "event": author.lifecycle_event(&own.ctx_id, Lifecycle::Retracted, None).unwrap() });
    assert_eq!(send(&again).await.0, 409);

    assert_eq!(client.republish(&own.ctx_id, None).await.unwrap().status(), Status::Active);
    assert_eq!(
        (found(None).await, client.current(&own.lineage_id).await.unwrap().ctx_id()),
        (1, &*own.ctx_id)
    );
    let forger = site.tampered("/contexts/acdp", |json| {
        json["registry_state"]["lifecycle_events"][1]["reason"] = json!("forged")
    });
    assert_eq!(code(forger.build().retrieve(&own.ctx_id).await), Code::InvalidSignature);
}

pub(super) async fn anchors_are_signed_and_inherited() {
    let site = Site::start().await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let uri = format!("https://{}/anchor", listener.local_addr().unwrap());
    let anchor = json!({ "scheme": "example.ledger", "content_hash": format!("sha256:{}", "ab".repeat(32)), "uri": uri });
    let (client, mut draft) = (site.client(&someone()), public("Anchored"));
    draft.anchors = vec![anchor.clone()];
    let round = async |draft| {
        client.retrieve(&publish(&client, &draft).await.unwrap().ctx_id).await.unwrap()
    };

    let first = round(draft).await;
    let mut altered = first.body().clone();
    altered["anchors"][0]["scheme"] = json!("example.other");
    assert_eq!(
        (code(Trust::default().verify(altered)), &first.body()["acdp_version"]),
        (Code::HashMismatch, &json!("0.5.0"))
    );
    let second = round(first.next_version()).await;
    assert_eq!(second.body()["anchors"], json!([anchor]));
    let mut cleared = second.next_version();
    cleared.anchors.clear();
    assert_eq!(round(cleared).await.body().get("anchors"), None);
    assert!(listener.accept().is_err());
}

pub(super) async fn embedded_data_is_hashed_decoded() {
    let (site, author) = (Site::start().await, someone());
    let client = site.client(&author);
    let cases: [(_, _, &[u8]); 3] = [
        ("json", json!({ "b": 1, "a": 2 }), br#"{"a":2,"b":1}"#),
        ("utf8", json!("héllo"), "héllo".as_bytes()),
        ("base64", json!(BASE64_STANDARD.encode([0, 255, 7])), &[0, 255, 7]),
    ];
    for (encoding, content, decoded) in cases {
        let (hash, mut draft) =
            (format!("sha256:{}", hex::encode(Sha256::digest(decoded))), public("Data"));
        draft.data_refs = vec![
            json!({ "type": "raw_data", "embedded": { "encoding": encoding, "content": content, "content_hash": hash } }),
        ];
        let context =
            client.retrieve(&publish(&client, &draft).await.unwrap().ctx_id).await.unwrap();
        assert_eq!(client.data(&context, 0).await.unwrap(), decoded);

        let mut request: Value = author.sign(&draft).unwrap().as_str().parse().unwrap();
        request["data_refs"][0]["embedded"]["content"] = json!("AAAA");
        assert_eq!(
            refusal(&site, &signed_again(&author, request)).await,
            (400, "data_ref_hash_mismatch -".into())
        );
    }
}
