//! The official client, against our registry.

use acdp::client::{RegistryClient, VerifiedContext};
use acdp::crypto::{P256SigningKey, SigningKey};
use acdp::did::WebResolver;
use acdp::producer::Producer;
use acdp::types::{ContextType, CtxId, LogInclusion, LogLeaf, RegistryReceipt, SearchParams};
use semel::acdp::{Algorithm, Identity, PublicKey};

use super::world::{Site, public, publish};

#[tokio::test]
async fn it_publishes_to_our_registry_and_our_client_verifies() {
    let site = Site::start().await;
    let official = RegistryClient::with_test_transport(&site.url).unwrap();
    acdp::validation::validate_capabilities(&official.capabilities().await.unwrap()).unwrap();
    for producer in [
        Producer::new_did_key(SigningKey::generate()),
        Producer::new_did_key_p256(P256SigningKey::generate()).unwrap(),
    ] {
        let request = producer
            .publish_request()
            .title("Theirs")
            .context_type(ContextType::Analysis)
            .build()
            .unwrap();
        let first = official.publish_idempotent(&request, "k").await.unwrap();
        assert_eq!(official.publish_idempotent(&request, "k").await.unwrap().ctx_id, first.ctx_id);
        let body = official.retrieve_body(&first.ctx_id).await.unwrap();
        let second =
            official.publish(&producer.new_version_from(&body).build().unwrap()).await.unwrap();

        assert_eq!(official.lineage(&first.lineage_id).await.unwrap().len(), 2);
        assert_eq!(official.current(&first.lineage_id).await.unwrap().body.ctx_id, second.ctx_id);
        assert_eq!(
            official.search(&SearchParams::default()).await.unwrap().matches[0].ctx_id,
            second.ctx_id
        );
        assert_eq!(
            site.anonymous().build().retrieve(second.ctx_id.as_str()).await.unwrap().version(),
            2
        );
        assert!(matches!(
            official.publish(&producer.new_version_from(&body).build().unwrap()).await,
            Err(acdp::AcdpError::SupersededTarget { .. })
        ));
    }
}

#[tokio::test]
async fn it_verifies_what_we_sign_and_what_our_registry_attests() {
    let site = Site::start().await;
    let official = RegistryClient::with_test_transport(&site.url).unwrap();
    let PublicKey::Ed25519(registry_key) = site.registry.identity().public_key() else {
        panic!("receipts are Ed25519")
    };
    // It would look for the registry's key at an HTTPS host, so the key is given to it by hand below.
    let policy = acdp::client::VerificationPolicy {
        receipts: acdp::client::ReceiptPolicy::Ignore,
        ..Default::default()
    };
    for algorithm in [Algorithm::Ed25519, Algorithm::P256] {
        let author = Identity::key(semel::acdp::SigningKey::generate(algorithm));
        let ctx_id = CtxId(
            publish(&site.client(&author), &public("Ours").with_answer("é🌊").unwrap())
                .await
                .unwrap()
                .ctx_id,
        );
        let context =
            VerifiedContext::fetch_with_policy(&official, &WebResolver::new(), &ctx_id, &policy)
                .await
                .unwrap();

        let (body, raw, fingerprint) =
            (context.body(), context.receipt().unwrap(), author.public_key().fingerprint());
        let receipt = RegistryReceipt::from_value(raw).unwrap();
        receipt.cross_check(&ctx_id, &body.content_hash, &fingerprint).unwrap();
        receipt.verify_signature_with_key(Some(registry_key.as_bytes()), None).unwrap();
        let proof =
            LogInclusion::from_value(&site.get(&format!("/log/proof?ctx_id={ctx_id}")).await)
                .unwrap();
        proof
            .log_checkpoint
            .verify_signature_with_key(Some(registry_key.as_bytes()), None)
            .unwrap();
        proof
            .verify_reconstructed_leaf(
                &LogLeaf::for_publish(body, &body.content_hash, &fingerprint, raw).unwrap(),
            )
            .unwrap();
    }
}
