//! The catalogue of ACDP's reference scenarios, over HTTP, and what Semel promises beyond it.

mod agents;
mod official;
mod once;
mod registry;
mod trust;
mod wire;
mod world;

use semel::acdp::Shape;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// It calls a model, so it runs with each shape of agent.
    Shaped,
    Plain,
    /// It tests the control plane, which is a separate service.
    OutOfScope,
}

/// A scenario passes by returning and fails by panicking. It has no way to say "degraded".
macro_rules! catalogue {
    ($($number:literal $kind:ident $module:ident::$name:ident,)*) => {
        const CATALOGUE: &[(u32, Kind, &str)] = &[$(($number, Kind::$kind, stringify!($name))),*];
        $(catalogue!(@$kind $module $name);)*
    };
    (@Shaped $module:ident $name:ident) => {
        #[tokio::test]
        async fn $name() {
            let crew = Shape::Crew { role: "Analyst".into(), goal: "Be right".into(), backstory: "Careful".into() };
            for shape in [Shape::Chain, crew, Shape::Graph] {
                $module::$name(shape).await;
            }
        }
    };
    (@Plain $module:ident $name:ident) => {
        #[tokio::test]
        async fn $name() {
            $module::$name().await;
        }
    };
    (@OutOfScope $module:ident $name:ident) => {};
}

catalogue! {
    1 Shaped agents::one_agent_publishes,
    2 Shaped agents::a_second_grounds_on_the_first,
    3 Shaped agents::children_fan_out,
    4 Shaped agents::a_chain_joins_two_parents,
    5 Shaped agents::a_parent_is_in_another_registry,
    6 Shaped agents::a_restricted_context_is_for_its_audience,
    7 Shaped agents::deriving_starts_a_new_lineage,
    8 Shaped agents::two_organisations_stay_apart,
    9 Plain wire::p256_signs_and_publishes,
    10 Shaped agents::tenants_are_isolated,
    11 Shaped agents::a_revoked_token_stops_working,
    12 Plain trust::overlapping_keys_both_verify,
    13 OutOfScope none::a_control_plane_guards_a_route,
    14 OutOfScope none::a_control_plane_checks_domain_packs,
    15 Plain wire::a_version_supersedes_another,
    16 Plain trust::the_guard_refuses_private_addresses,
    17 Plain wire::a_stranger_cannot_supersede,
    18 Plain wire::an_idempotency_key_gives_one_context,
    19 Plain trust::a_p256_document_resolves,
    20 Plain wire::the_default_tenant_is_reserved,
    21 Plain trust::a_capability_declaration_verifies,
    22 Plain trust::a_receipt_binds_its_context,
    23 Plain trust::a_bad_receipt_is_rejected,
    24 Plain trust::a_retired_key_needs_a_receipt,
    25 Plain trust::a_did_key_verifies_offline,
    26 Plain wire::a_hash_mismatch_is_diagnosed,
    27 Plain trust::a_retired_receipt_key_verifies_while_listed,
    28 Plain wire::a_context_is_retracted_and_republished,
    29 Plain trust::log_proofs_hold,
    30 Plain trust::a_head_receipt_follows_its_lineage,
    31 Plain trust::witnesses_make_a_quorum,
    32 Plain trust::a_revoked_key_counts_only_before_its_compromise,
    33 Plain wire::anchors_are_signed_and_inherited,
    34 Plain wire::embedded_data_is_hashed_decoded,
}

#[test]
fn the_catalogue_is_whole() {
    let numbers = |wanted: Option<Kind>| {
        let listed =
            CATALOGUE.iter().filter(|(_, kind, _)| wanted.is_none_or(|wanted| *kind == wanted));
        listed.map(|(number, ..)| *number).collect::<Vec<_>>()
    };
    assert_eq!(numbers(None), (1..=34).collect::<Vec<_>>());
    assert_eq!(numbers(Some(Kind::OutOfScope)), [13, 14]);
    assert_eq!(numbers(Some(Kind::Shaped)), [1, 2, 3, 4, 5, 6, 7, 8, 10, 11]);

    let line = |(number, kind, name): &(u32, Kind, &str)| {
        let how = match kind {
            Kind::Shaped => "passes with each shape",
            Kind::Plain => "passes",
            Kind::OutOfScope => "out of scope",
        };
        format!("S{number:<3} {:<50} {how}\n", name.replace('_', " "))
    };
    let listed: String = CATALOGUE.iter().map(line).collect();
    assert!(
        listed == include_str!("../../../../docs/acdp-catalogue.txt"),
        "docs/acdp-catalogue.txt should be:\n{listed}"
    );
}
