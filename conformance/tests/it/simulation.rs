use semel_conformance::simulation::simulate;

#[test]
fn every_promise_holds_under_hundreds_of_seeds() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..300 {
        let steps = simulate(seed).unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
        seen.extend(
            steps
                .iter()
                .map(|step| format!("{:?}", step.kind).split(' ').next().unwrap().to_owned()),
        );
    }
    // A simulation that never reaches a kind of step says nothing about it.
    insta::assert_snapshot!(seen.into_iter().collect::<Vec<_>>().join(" "), @"Accepted ApprovalClosed ApprovalEscalated ApprovalRequested Cancelled Completed Delayed EffectDelayed EffectDone EffectFailed EffectStarted EffectUnknown Failed ModelDelayed ModelReplayed ModelReplied Note Retried Stalled Started Suspended");
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 0..20 {
        assert_eq!(simulate(seed), simulate(seed), "seed {seed}");
    }
}
