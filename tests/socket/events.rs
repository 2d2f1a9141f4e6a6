//! Subscriptions: numbered events with no gap or repeat, however slow the reader.

use crate::support::*;

fn numbered(rpc: &Rpc) -> Vec<&Value> {
    rpc.events.iter().filter(|event| event["seq"].is_number()).collect()
}

fn seqs(rpc: &Rpc) -> Vec<u64> {
    rpc.events.iter().filter_map(|event| event["seq"].as_u64()).collect()
}

fn last_seq(rpc: &mut Rpc, session: &str) -> u64 {
    rpc.call("session.get", json!({"session_id": session}))["last_seq"].as_u64().unwrap()
}

#[test]
fn a_replay_from_any_point_matches_what_was_seen_live_less_the_deltas() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("echo hello"),
        _ => Reply::text("all done"),
    });
    let mut live = hermes.rpc();
    let session = live.session();
    live.turn(&session, "work");
    let last = last_seq(&mut live, &session);
    live.wait_for(json!({"seq": last}));
    assert_eq!(seqs(&live), Vec::from_iter(1..=last));
    assert!(
        live.events.iter().all(|event| event["at"].is_number() && event["agent_id"] == session)
    );
    let deltas = live.seen(json!({"type": "text_delta", "seq": null}));
    assert_eq!(deltas.iter().map(|delta| delta["text"].text()).collect::<String>(), "all done");

    hermes.crash_and_restart();
    for after in 0..last {
        let mut late = hermes.rpc();
        late.subscribe(&session, after);
        late.wait_for(json!({"seq": last}));
        assert_eq!(Vec::from_iter(&late.events), numbered(&live)[after as usize..]);
    }
}

#[test]
fn subscribing_while_events_pour_in_leaves_no_gap() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.spawn(&session, &["chore"; 100]);
    let join = |after| {
        let mut reader = hermes.rpc();
        reader.subscribe(&session, after);
        (after, reader)
    };
    let readers: Vec<_> =
        (0..20).map(|n| join(last_seq(&mut rpc, &session).saturating_sub(n * 3))).collect();
    rpc.wait_quiet(&session, 0);
    let last = last_seq(&mut rpc, &session);
    for (after, mut reader) in readers.into_iter().filter(|(after, _)| *after < last) {
        reader.wait_for(json!({"seq": last}));
        assert_eq!(seqs(&reader), Vec::from_iter(after + 1..=last));
    }
}

#[test]
fn ten_thousand_events_reach_a_reading_a_stalled_and_a_returning_client_alike() {
    let hermes = Hermes::new(|_| Reply::silence());
    let [mut reading, mut stalled, mut returning] = [(); 3].map(|()| hermes.rpc());
    let session = reading.session();
    stalled.subscribe(&session, 0);
    returning.subscribe(&session, 0);
    reading.spawn(&session, &vec!["chore"; 5000]);
    reading.call("session.stop", json!({"session_id": session}));
    let last = last_seq(&mut reading, &session);
    returning.wait_for(json!({"seq": 500}));
    let mut returned = hermes.rpc();
    returned.events = returning.events;
    returned.subscribe(&session, *seqs(&returned).last().unwrap());

    for client in [&mut reading, &mut stalled, &mut returned] {
        client.wait_for(json!({"seq": last}));
    }
    assert!(last > 10_000 && seqs(&reading) == Vec::from_iter(1..=last));
    assert!(numbered(&stalled) == numbered(&reading) && numbered(&returned) == numbered(&reading));
    hermes.kill_daemon();
    assert_eq!((reading.reply(), stalled.reply()), (None, None));
}

#[test]
fn unsubscribing_ends_one_subscription_and_leaves_the_others() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let mut rpc = hermes.rpc();
    let (dropped, kept) = (hermes.rpc().session(), rpc.session());
    let subscription = rpc.subscribe(&dropped, 1);
    assert_eq!(rpc.call("session.unsubscribe", json!([subscription])), true);
    hermes.run(&["-z", "hello", "-r", &dropped]).ok();
    rpc.turn(&kept, "hello");
    assert!(rpc.seen(json!({"session_id": dropped})).is_empty());
}
