/// Each broken adapter, a scenario that must catch it, and words of the fault.
const CAUGHT: [(&str, &str, &str); 6] = [
    (
        "forgetful",
        "event_during_suspension",
        r#"found Expect { outputs: ["0 earlier: refund 1", "0 earlier: "]"#,
    ),
    ("unsteady", "retried_commit", "provider_calls: 2"),
    ("eager", "crash_mid_plain_effect", "0 effects are unknown"),
    ("ungated", "approval_timeout_and_fallback", r#"intents: ["notify 2", "refund 1"]"#),
    // It asks for its first reply again, and that reply calls a tool which the deploy took away.
    ("rerunning", "changed_agent_resumes", "was not told of `look`"),
    ("shuffling", "parallel_effects_out_of_order", "pay 3, notify 2, pay 1"),
];

#[test]
fn a_broken_adapter_fails_the_scenario_that_it_should_and_passes_one_that_it_should_not() {
    for (adapter, scenario, words) in CAUGHT {
        let only = [
            "--adapter",
            adapter,
            "--runner",
            "direct-fjall",
            "--scenario",
            "single_shot",
            "--scenario",
            scenario,
        ];
        let reports = crate::reports(env!("CARGO_BIN_EXE_broken"), &only);
        assert_eq!(reports[0].fault, None, "{adapter}");
        assert!(
            reports[1].fault.as_ref().is_some_and(|fault| fault.contains(words)),
            "{adapter}: {:?}",
            reports[1].fault
        );
    }
}
