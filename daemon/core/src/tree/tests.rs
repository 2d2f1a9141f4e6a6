//! Random interleavings of people, models, crashes and failed commits, against the invariants.

mod simulation;

use hermes_proto::history::{Message, UserKind};
use hermes_proto::subagent::Status;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::simulation::Simulation;
use super::ROOT;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        cases: std::env::var("PROPTEST_CASES").map_or(64, |cases| cases.parse().unwrap()),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_interleaving_loses_or_repeats_anything_or_passes_a_budget(seed: u64, steps in 1..300_usize) {
        let mut simulation = Simulation::new(seed);
        simulation.budgets.surprise = seed % 2 * 500;
        if seed % 3 > 0 {
            simulation.raise_session_budget(20_000);
        }
        (0..steps).for_each(|_| simulation.take_random_step());
        simulation.run_to_the_end();
        assert!(!simulation.tree.is_active(), "the session never became quiet");
        simulation.check_every_steer_was_seen_or_missed();
        simulation.check_every_result_arrived_once();
        simulation.check_totals();
    }
}

#[test]
fn an_agent_that_keeps_panicking_is_set_aside_and_its_sibling_goes_on() {
    let mut simulation = Simulation::new(1);
    let [bad, good] = [(); 2].map(|()| simulation.spawn());
    for _ in 0..3 {
        assert!(simulation.runners.remove(&bad).is_some(), "it gets a new runner each time");
        simulation.command(|tree| tree.panicked(&bad, "boom"));
    }
    simulation.run_to_the_end();
    let entry = simulation.entry(&bad);
    assert_eq!(entry.status, Status::Failed);
    assert!(entry.error.as_ref().unwrap().contains("set aside after 3 internal errors"));
    assert_eq!(simulation.entry(&good).status, Status::Completed);
}

#[test]
fn kills_from_outside_never_count_against_an_agent() {
    let mut simulation = Simulation::new(1);
    let agent = simulation.spawn();
    (0..10).for_each(|_| simulation.crash());
    simulation.run_to_the_end();
    assert_eq!(simulation.entry(&agent).status, Status::Completed);
}

#[test]
fn results_of_a_persons_subagents_wait_for_the_roots_next_turn() {
    let mut simulation = Simulation::new(1);
    simulation.spawn();
    simulation.run_to_the_end();
    let root = simulation.tree[ROOT].spec.id.clone();
    assert!(!simulation.histories.contains_key(&root));
    simulation.command(|tree| tree.prompt("so?", &[], None, None)).unwrap();
    let kinds = simulation.histories[&root].iter().map(|message| match message {
        Message::User(user) => Some(user.kind),
        _ => None,
    });
    assert!(kinds.eq([Some(UserKind::Results), Some(UserKind::Prompt)]));
}
