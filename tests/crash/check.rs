//! The invariants, checked against three sources: the events that a client got, the requests
//! that the model got, and the lines that commands wrote.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::person::Acknowledged;
use super::script::tag;
use crate::support::*;

/// What a run covered.
#[derive(Debug, Default)]
pub struct Coverage {
    events: usize,
    prompts: usize,
    subagents: usize,
    nested_subagents: usize,
    stopped: usize,
    results_delivered: usize,
    steers_seen: usize,
    steers_missed: usize,
    steers_refused: usize,
    pub commands_run: usize,
    /// The commands whose outcome is unknown, though nobody stopped their agent.
    pub commands_cut_off: usize,
    requests_sent_again: usize,
}

struct Agent<'a> {
    id: &'a str,
    goal: &'a str,
    events: Vec<&'a Value>,
    /// The requests are sorted, shortest first.
    requests: Vec<&'a Request>,
}

impl<'a> Agent<'a> {
    fn events_of(&self, kind: &str) -> Vec<&'a Value> {
        self.events.iter().copied().filter(|event| event["type"] == kind).collect()
    }

    /// This is null for the root.
    fn entry(&self) -> &'a Value {
        self.events_of("subagent_ended").first().map_or(&Value::Null, |event| &event["entry"])
    }

    fn times_told(&self, text: &str) -> usize {
        self.requests.last().map_or(0, |request| request.times_told(text))
    }
}

pub fn session(
    hermes: &Hermes,
    notes: &Acknowledged,
    requests: &[Arc<Request>],
    ledger: &str,
    coverage: &mut Coverage,
) {
    stream_is_whole(hermes, notes);
    let agent = |id, goal| {
        let events = notes.events.iter().filter(|event| event["agent_id"] == id).collect();
        let mut requests: Vec<_> =
            requests.iter().map(Arc::as_ref).filter(|sent| sent.goal() == goal).collect();
        requests.sort_by_key(|request| request.messages.len());
        Agent { id, goal, events, requests }
    };
    let root_goal = tag(&notes.name);
    let spawns: Vec<_> =
        notes.events.iter().filter(|event| event["type"] == "subagent_spawned").collect();
    let listings = spawns.iter().map(|event| &event["subagent"]);
    let mut agents = vec![agent(notes.session.as_str(), root_goal.as_str())];
    agents.extend(
        listings.clone().map(|child| agent(child["subagent_id"].text(), child["goal"].text())),
    );
    let by_id = |id: &str| {
        agents.iter().find(|agent| agent.id == id).unwrap_or_else(|| panic!("{id} was lost"))
    };

    let goals: BTreeSet<_> = agents.iter().map(|agent| agent.goal).collect();
    assert_eq!(goals.len(), agents.len(), "a goal was spawned twice in {}", notes.session);
    for (goal, id) in &notes.spawns {
        assert_eq!(by_id(id).goal, goal);
    }
    for prompt in &notes.prompts {
        assert_eq!(agents[0].times_told(prompt), 1, "the prompt {prompt} in {}", notes.session);
    }
    for agent in &agents {
        history_only_grew(agent, coverage);
        commands_ran_at_most_once(agent, ledger, coverage);
    }
    for (child, listing) in agents[1..].iter().zip(listings) {
        ended_once_and_rightly(child, notes);
        result_arrived_once(child, by_id(listing["parent_id"].text()), coverage);
        coverage.nested_subagents += usize::from(listing["depth"] != 1);
    }
    for (id, message) in &notes.steers {
        steer_was_seen_or_missed(by_id(id), message, coverage);
    }
    for message in &notes.refused_steers {
        let queued = notes.events.iter().any(|event| event["text"] == *message);
        assert!(!queued, "{message} was refused, and queued all the same");
    }
    coverage.events += notes.events.len();
    coverage.prompts += notes.prompts.len();
    coverage.subagents += spawns.len();
    coverage.stopped += notes.stopped.len();
    coverage.steers_refused += notes.refused_steers.len();
}

fn stream_is_whole(hermes: &Hermes, Acknowledged { session, events, .. }: &Acknowledged) {
    let mut replay = hermes.rpc();
    replay.subscribe(session, 0);
    replay.wait_for(json!({"seq": events.len()}));
    for ((seq, live), replayed) in (1..).zip(events).zip(&replay.events) {
        assert_eq!(live["seq"], seq, "a gap or a repeat in {session}");
        assert_eq!(live, replayed, "an event was shown and then changed");
    }
}

fn history_only_grew(agent: &Agent, coverage: &mut Coverage) {
    for pair in agent.requests.windows(2) {
        let grew =
            pair[1].messages.starts_with(&pair[0].messages) && pair[1].system == pair[0].system;
        assert!(
            grew,
            "the history of {} changed:\n{:#?}\n{:#?}",
            agent.id, pair[0].messages, pair[1].messages
        );
        coverage.requests_sent_again += usize::from(pair[0].step() == pair[1].step());
    }
}

fn commands_ran_at_most_once(agent: &Agent, ledger: &str, coverage: &mut Coverage) {
    let prefix = format!("{}/", agent.goal.trim_matches(['<', '>']));
    let mut unexplained: Vec<_> = ledger.lines().filter(|line| line.starts_with(&prefix)).collect();
    let replies = agent.events_of("assistant_message");
    for call in replies.iter().flat_map(|reply| reply["tool_calls"].items()) {
        let of_call = |kind| {
            Vec::from_iter(
                agent.events_of(kind).into_iter().filter(|event| event["call_id"] == call["id"]),
            )
        };
        let [finished] = of_call("tool_finished")[..] else {
            panic!("{call} needs exactly one result")
        };
        let result: Value = serde_json::from_str(finished["result"].text()).unwrap();
        let stopped = agent.entry()["status"] == "interrupted";
        if call["name"] != "terminal" {
            assert!(stopped || result.get("error").is_none(), "a delegation failed: {finished}");
            continue;
        }
        let line = call["arguments"].text().split(' ').nth(1).unwrap();
        let runs = unexplained.extract_if(.., |written| *written == line).count();
        let (succeeded, cut_off) =
            (result["exit_code"] == 0, result.to_string().contains("unknown"));
        assert!(runs <= 1, "{line} ran {runs} times");
        assert!(runs == 0 || !of_call("tool_started").is_empty(), "{line} ran unrecorded");
        assert!(
            if succeeded { runs == 1 } else { cut_off || stopped },
            "{runs} runs of {finished}"
        );
        assert!(!succeeded || result["output"] == line, "the output of {finished}");
        coverage.commands_run += runs;
        coverage.commands_cut_off += usize::from(cut_off && !stopped);
    }
    assert!(unexplained.is_empty(), "no recorded call wrote {unexplained:?}");
}

fn ended_once_and_rightly(child: &Agent, notes: &Acknowledged) {
    assert_eq!(child.events_of("subagent_ended").len(), 1, "endings of {}", child.id);
    assert_eq!(child.events.last().unwrap()["type"], "subagent_ended", "{} went on", child.id);
    let stopped = notes.stopped.iter().any(|id| id == child.id);
    let expected = if stopped { "interrupted" } else { "completed" };
    assert_eq!(child.entry()["status"], expected, "{}", child.entry());
}

fn result_arrived_once(child: &Agent, parent: &Agent, coverage: &mut Coverage) {
    let told =
        |message: &&Message| message.role != Role::Assistant && message.text.contains(child.goal);
    let times =
        parent.requests.last().map_or(0, |request| request.messages.iter().filter(told).count());
    // A stopped parent may not have got that far, and a person's spawn does not wake the model.
    let owed = parent.entry()["status"] != "interrupted" && !child.goal.ends_with(".spawn>");
    assert!(
        times == 1 || (times == 0 && !owed),
        "{} got the result of {} {times} times",
        parent.id,
        child.id
    );
    coverage.results_delivered += times;
}

fn steer_was_seen_or_missed(agent: &Agent, message: &str, coverage: &mut Coverage) {
    let holds = |text: &Value| text.as_str().map_or(0, |text| text.matches(message).count());
    let mut after = agent
        .events
        .iter()
        .skip_while(|event| event["type"] != "message_delivered" || holds(&event["text"]) == 0);
    let seen = usize::from(after.any(|event| event["type"] == "assistant_message"));
    let missed = holds(&agent.entry()["missed_steer"]);
    assert_eq!(seen + missed, 1, "{message} to {}: seen {seen}, missed {missed}", agent.id);
    assert!(
        (seen..=1).contains(&agent.times_told(message)),
        "{message} in the history of {}",
        agent.id
    );
    coverage.steers_seen += seen;
    coverage.steers_missed += missed;
}
