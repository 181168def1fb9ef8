//! Checks of a registry's transparency log, and of those who witness it.

use acdp_types::{LogCheckpoint, LogConsistencyProof, LogCosignature, LogInclusion, LogLeaf};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::trust::SKEW;
use crate::{Code, Error, Receipt, Trust, Verified};

/// The state of a log at one size. Keep one, and a registry cannot later rewrite what it covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The log.
    pub log_id: String,
    /// How many contexts it holds.
    pub tree_size: u64,
    /// The root of their Merkle tree.
    pub root_hash: String,
    /// When the registry signed this.
    pub timestamp: String,
}

fn invalid(error: impl Into<Error>) -> Error {
    error.into().with_code(Code::InvalidLogProof)
}

impl Trust {
    /// Checks that the registry of this authority signed a checkpoint.
    pub fn verify_checkpoint(&self, authority: &str, signed: &Value) -> Result<Checkpoint, Error> {
        let (checkpoint, registry) = (
            LogCheckpoint::from_value(signed).map_err(invalid)?,
            acdp_did::authority_to_did_web(authority),
        );
        checkpoint.cross_check_registry_binding(authority, &registry).map_err(invalid)?;
        checkpoint.check_timestamp_skew(Utc::now(), SKEW).map_err(invalid)?;
        self.verify_seal(&registry, signed).map_err(invalid)?;
        Checkpoint::deserialize(signed).map_err(invalid)
    }

    /// Checks a proof that a context is in its registry's log. It gives the context's place there,
    /// and the checkpoint that covers it.
    pub fn verify_inclusion(
        &self,
        context: &Verified,
        proof: &Value,
    ) -> Result<(u64, Checkpoint), Error> {
        let Verified { body, evidence, json, .. } = context;
        if evidence.receipt != Receipt::Verified {
            return Err(Error::new(Code::InvalidLogProof, "a log proof needs a verified receipt"));
        }
        let checkpoint = self.verify_checkpoint(context.authority(), &proof["log_checkpoint"])?;
        // The leaf is made from what has been verified. One that the proof brings along proves nothing.
        let leaf = LogLeaf::for_publish(
            body,
            &body.content_hash,
            &evidence.key_fingerprint,
            &json["registry_receipt"],
        )
        .map_err(invalid)?;
        let inclusion = LogInclusion::from_value(proof).map_err(invalid)?;
        inclusion.verify_reconstructed_leaf(&leaf).map_err(invalid)?;
        Ok((inclusion.leaf_index, checkpoint))
    }

    /// Checks a proof that a log has only grown since `earlier`, and gives its later checkpoint.
    pub fn verify_consistency(
        &self,
        authority: &str,
        earlier: &Checkpoint,
        proof: &Value,
    ) -> Result<Checkpoint, Error> {
        let later = self.verify_checkpoint(authority, &proof["log_checkpoint"])?;
        let proof = LogConsistencyProof::from_value(proof).map_err(invalid)?;
        if (&later.log_id, proof.first_tree_size) != (&earlier.log_id, earlier.tree_size) {
            return Err(Error::new(
                Code::InvalidLogProof,
                "the proof does not start from the checkpoint that was kept",
            ));
        }
        proof.verify_against_first_root(&earlier.root_hash).map_err(invalid)?;
        Ok(later)
    }

    /// Checks that a witness signed a cosignature, and gives the checkpoint that it saw.
    pub fn verify_cosignature(&self, witness: &str, signed: &Value) -> Result<Checkpoint, Error> {
        let check = || {
            let cosignature = LogCosignature::from_value(signed)?;
            cosignature.check_witnessed_at_skew(Utc::now(), SKEW)?;
            if cosignature.witness_id != witness {
                return Err(Error::new(
                    Code::Other,
                    format_args!("the cosignature is not from {witness}"),
                ));
            }
            self.verify_seal(witness, signed)?;
            Ok(Checkpoint::deserialize(&signed["witnessed_checkpoint"])?)
        };
        check().map_err(|error: Error| error.with_code(Code::InvalidWitnessCosignature))
    }
}
