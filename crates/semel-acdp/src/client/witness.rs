//! A registry's log as a client sees it, and as its witnesses do.

use std::collections::HashMap;

use chrono::Utc;
use serde_json::{Value, json};

use super::link::{parse, segment};
use super::{Client, Link};
use crate::{Checkpoint, Code, Error, Identity, Trust, Verified, timestamp};

impl Client {
    /// The home registry's log as it is now. With an earlier checkpoint, it also checks that nothing
    /// which that one covers has changed.
    pub async fn checkpoint(&self, earlier: Option<&Checkpoint>) -> Result<Checkpoint, Error> {
        let (link, capabilities, mut trust) =
            (self.home(), self.capabilities().await?, self.inner.directory.pinned.clone());
        let served: Value = link.get("/log/checkpoint").await?;
        let signed = served.get("log_checkpoint").unwrap_or(&served);
        self.learn_registry(&link, &mut trust, signed).await?;
        let now = trust.verify_checkpoint(capabilities.authority(), signed)?;
        let Some(earlier) = earlier.filter(|earlier| earlier.tree_size > 0) else { return Ok(now) };
        let rewritten =
            || Error::new(Code::InvalidLogProof, "the log has lost or changed what it held before");
        if now.tree_size < earlier.tree_size {
            return Err(rewritten());
        }
        let proof = link
            .get(&format!("/log/proof?first={}&second={}", earlier.tree_size, now.tree_size))
            .await?;
        let proven = trust.verify_consistency(capabilities.authority(), earlier, &proof)?;
        if (&proven.log_id, &proven.root_hash) == (&now.log_id, &now.root_hash) {
            Ok(now)
        } else {
            Err(rewritten())
        }
    }

    pub(super) async fn check_log(
        &self,
        link: &Link<'_>,
        trust: &mut Trust,
        context: &mut Verified,
    ) -> Result<(), Error> {
        let path = format!("/log/proof?ctx_id={}", segment(context.ctx_id()));
        let proof = match context.json.get("log_inclusion") {
            Some(proof) => Some(proof.clone()),
            None if link.session.capabilities().await?.offers("transparency-log") => {
                Some(link.get(&path).await?)
            }
            None => None,
        };
        if let Some(proof) = proof {
            let (index, checkpoint) = trust.verify_inclusion(context, &proof)?;
            context.evidence.log_index = Some(index);
            for witness in &self.inner.witnesses {
                let Some(seen) = self
                    .seen_by(witness, trust, context, &checkpoint.log_id)
                    .await?
                    .filter(|seen| seen.tree_size > index)
                else {
                    continue;
                };
                let (_, own) = trust.verify_inclusion(
                    context,
                    &link.get(&format!("{path}&tree_size={}", seen.tree_size)).await?,
                )?;
                if (own.tree_size, &own.root_hash) != (seen.tree_size, &seen.root_hash) {
                    let message = format!(
                        "{witness} was shown another log than this client was, at size {}",
                        seen.tree_size
                    );
                    return Err(Error::new(Code::InvalidWitnessCosignature, message));
                }
                context.evidence.witnesses.push(witness.clone());
            }
        }
        match (context.evidence.witnesses.len(), self.inner.quorum) {
            (count, quorum) if count >= quorum => Ok(()),
            (count, quorum) => Err(Error::new(
                Code::InvalidWitnessCosignature,
                format_args!(
                    "{count} of the {quorum} witnesses needed are known to have seen {}",
                    context.ctx_id()
                ),
            )),
        }
    }

    /// The largest checkpoint of a log that a witness has cosigned, as the registry passes it on or
    /// the witness itself tells. One that cannot be reached has seen nothing.
    async fn seen_by(
        &self,
        witness: &str,
        trust: &mut Trust,
        context: &Verified,
        log_id: &str,
    ) -> Result<Option<Checkpoint>, Error> {
        let ask = async {
            let link = self
                .link(witness.trim_start_matches("did:web:").split(':').next().unwrap_or_default())
                .await?;
            parse::<Value>(
                &link
                    .session
                    .send(&format!("/log/witness?log_id={}", segment(log_id)), None, &[])
                    .await?,
            )
        };
        let told = ask.await.unwrap_or_default();
        let offered = [&told, &context.json]
            .into_iter()
            .filter_map(|json| json["witness_signatures"].as_array())
            .flatten();
        let own = offered.filter(|signed| {
            signed["witness_id"] == witness && signed["witnessed_checkpoint"]["log_id"] == log_id
        });
        let Some(signed) =
            own.max_by_key(|signed| signed["witnessed_checkpoint"]["tree_size"].as_u64())
        else {
            return Ok(None);
        };
        if self
            .inner
            .directory
            .learn(trust, signed["signature"]["key_id"].as_str().unwrap_or_default())
            .await
            .is_err()
        {
            return Ok(None);
        }
        trust.verify_cosignature(witness, signed).map(Some)
    }
}

/// Vouches that a log has only ever grown.
#[derive(Debug)]
pub struct Witness {
    /// A did:web.
    pub identity: Identity,
    /// The last checkpoint that it signed of each registry, by DID. Store this between runs.
    pub seen: HashMap<String, Checkpoint>,
}

impl Witness {
    /// Checks the log of a client's home registry against what was seen before, and then cosigns it.
    /// Serve the result at `/log/witness`, in a list called `witness_signatures`.
    pub async fn cosign(&mut self, client: &Client) -> Result<Value, Error> {
        let registry = client.capabilities().await?.registry_did.clone();
        let checkpoint = client.checkpoint(self.seen.get(&registry)).await?;
        let cosignature = self.identity.seal(json!({
            "cosignature_version": acdp_types::COSIGNATURE_VERSION,
            "witness_id": self.identity.did(),
            "witnessed_checkpoint": checkpoint,
            "witnessed_at": timestamp(Utc::now()),
        }))?;
        self.seen.insert(registry, checkpoint);
        Ok(cosignature)
    }
}
