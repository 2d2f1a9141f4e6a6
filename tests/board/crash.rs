//! Kills any of three daemons at random under a board of linked cards with reviews and landings.
//! `HERMES_BOARD_KILLS` says how often, and `HERMES_BOARD_SEED` repeats a run's choices.

use std::time::Duration;

use super::*;

const PROFILES: [&str; 3] = ["default", "coder", "critic"];
const BRANCH: &str = "night";
/// New cards are added whenever fewer than these are open.
const OPEN_CARDS: usize = 4;

/// A worker writes its file, which lists those of its parents. Every third card is sent back once.
fn script(request: &Request) -> Reply {
    if request.is(REVIEW) {
        let is_picky =
            request.goal().contains("picky") && !request.system.contains("CHANGES REQUESTED");
        let tool = if is_picky { "kanban_request_changes" } else { "kanban_complete" };
        let argument = if is_picky { "reason" } else { "summary" };
        return verdict(request, tool, json!({argument: "once more"}));
    }
    // A crash may have cut the command off, so it is one that can be run again.
    match request.results().iter().any(|result| result["exit_code"] == 0) {
        true => Reply::text("written"),
        false => Reply::shell(request.goal().lines().nth(2).unwrap()),
    }
}

/// Adds a card, two that wait for it, and one that waits for those.
fn add_diamond(team: &Team, made: &mut usize, random: &mut fastrand::Rng) {
    let first = *made;
    let tasks = [&[][..], &[0], &[0], &[1, 2]].map(|after: &[usize]| {
        let number = std::mem::replace(made, *made + 1);
        let parents = String::from_iter(after.iter().map(|at| format!(" {}.txt", first + at)));
        json!({
            "title": format!("card {number}{}", if number.is_multiple_of(3) { " picky" } else { "" }),
            "body": format!("ls shared.txt{parents} > {number}.txt"),
            "check": format!("ls {number}.txt{parents}"),
            "assignee": PROFILES[random.usize(..3)],
            "reviewer": PROFILES[random.usize(..3)],
            "workspace_kind": "worktree",
            "after": after,
        })
    });
    team.cards(tasks);
}

fn cards(team: &Team) -> Vec<Value> {
    let cards = team.call("list", json!({}))["tasks"].items().to_vec();
    for card in &cards {
        let has_failed = card["landing"]["status"].as_str().is_some_and(|it| it != "landed");
        assert!(card["status"] != "blocked" && !has_failed, "{:#}", team.show(card["id"].text()));
    }
    cards
}

fn unfinished(team: &Team) -> usize {
    cards(team).iter().filter(|card| card["landing"].is_null()).count()
}

#[test]
fn no_card_runs_twice_at_once_is_stuck_or_lands_twice_and_the_costs_add_up() {
    let (kills, seed) =
        (setting("HERMES_BOARD_KILLS", 12), setting("HERMES_BOARD_SEED", fastrand::u64(..)));
    eprintln!("HERMES_BOARD_SEED={seed}");
    let (team, mut random) = (Team::in_repository(script), fastrand::Rng::with_seed(seed));
    team.call("set_board", json!({"slug": "default", "auto_land": true, "land_branch": BRANCH}));
    let (mut made, mut killed) = (0, 0);
    while killed < kills {
        if unfinished(&team) < OPEN_CARDS {
            add_diamond(&team, &mut made, &mut random);
        }
        // The pause only spreads the kills over the steps.
        std::thread::sleep(Duration::from_millis(random.u64(..800)));
        let profile = PROFILES[random.usize(..3)];
        // Without its record of crashes, a daemon is started again with no delay.
        let home = if profile == "default" {
            team.home.clone()
        } else {
            team.home.join("profiles").join(profile)
        };
        _ = std::fs::remove_file(home.join("run/restarts"));
        killed += u64::from(team.kill(profile));
    }
    while let left @ 1.. = unfinished(&team) {
        eventually("another card to land", || unfinished(&team) < left);
    }

    let subjects = team.git(&["log", "--format=%s", BRANCH]);
    let mut expected = BTreeMap::<String, (usize, u64)>::new();
    for card in cards(&team) {
        let (shown, name) = (team.show(card["id"].text()), card["title"].text());
        assert_eq!(subjects.lines().filter(|subject| *subject == name).count(), 1, "{name}");
        let count =
            |kind: &str| shown["events"].column("kind").iter().filter(|it| *it == kind).count();
        let rounds = if name.contains("picky") { 2 } else { 1 };
        assert_eq!(shown["runs"].column("role"), ["work", "review"].repeat(rounds), "{shown:#}");
        assert_eq!((count("spawned"), count("completed"), count("landed")), (2 * rounds, 1, 1));
        let mut spent = 0;
        for run in shown["runs"].items() {
            let of_profile = expected.entry(run["profile"].text().into()).or_default();
            let input = run["tokens"]["input"].as_u64().unwrap();
            (*of_profile, spent) = ((of_profile.0 + 1, of_profile.1 + input), spent + input);
        }
        assert_eq!(card["tokens"]["input"], spent);
    }
    assert_eq!(subjects.lines().count(), made + 1);
    for (profile, (runs, input)) in expected {
        assert_eq!(started_and_spent(&team, &profile), (runs, input), "{profile}");
    }
    eprintln!("{killed} kills under {made} cards");
}

/// By a profile's own journal: how many runs of subagents began, and their input tokens.
fn started_and_spent(team: &Team, profile: &str) -> (usize, u64) {
    let call = |method: &str, params: Value| {
        use std::io::{BufRead, Write};
        team.run(&["-p", profile, "daemon", "start"]).ok();
        let socket = team.run(&["-p", profile, "daemon", "socket"]).ok();
        let mut stream = std::os::unix::net::UnixStream::connect(socket.trim()).unwrap();
        writeln!(
            stream,
            "{}",
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        )
        .unwrap();
        let line = std::io::BufReader::new(stream).lines().next().unwrap().unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].take()
    };
    let (mut runs, mut input) = (0, 0);
    for session in call("session.list", json!({}))["sessions"].items() {
        let events = call("session.events", json!({"session_id": session["session_id"]}));
        let begins = |kind: &&Value| *kind == "subagent_spawned" || *kind == "subagent_resumed";
        runs += events["events"].column("type").iter().filter(begins).count();
        input += session["tokens"]["input"].as_u64().unwrap();
    }
    (runs, input)
}
