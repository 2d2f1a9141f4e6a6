//! Prints the board's figures for `docs/performance.md`.

use std::time::{Duration, Instant};

use super::*;

fn print(what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!("{what}: median {:.1?}, worst {:.1?}", times[times.len() / 2], times[times.len() - 1]);
}

/// From the parent's last request, which is answered at once, to its child's first.
fn chain(team: &Team, name: &str, more: &Value) {
    let tasks: [Value; 21] = std::array::from_fn(|index| {
        let after = Vec::from_iter(index.checked_sub(1));
        with(json!({"title": format!("{name} {index}"), "after": after}), more.clone())
    });
    team.settled(&team.cards(tasks)[20], "done");
    let arrivals = Vec::from_iter(team.model.take_requests().iter().map(|it| it.arrived.unwrap()));
    assert_eq!(arrivals.len(), 21);
    print(name, arrivals.windows(2).map(|pair| pair[1] - pair[0]).collect());
}

fn context_switches(pid: u32) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let status =
        String::from_iter(threads.flat_map(|it| std::fs::read_to_string(it.path().join("status"))));
    let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
    counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum()
}

#[test]
#[ignore = "a measurement, which takes a minute and is meant for a release build"]
fn figures() {
    let team = Team::in_repository(follow_card);
    chain(&team, "card to child", &json!({}));
    chain(&team, "card to child in a worktree", &json!({"workspace_kind": "worktree"}));

    let tasks = (0..10_000).map(|index| json!({"title": format!("idea {index}"), "body": "x".repeat(200), "initial_status": "triage"}));
    team.call("create", team.creation(tasks.collect()));
    let queries = [
        ("list 10,000", json!({})),
        ("list 10,000 as rows", json!({"rows": true})),
        ("list for the screen", json!({"brief": true, "limit_per_status": 100})),
    ];
    for (name, params) in queries {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "kanban.list", "params": params});
        let once = |_| {
            use std::io::{BufRead, Write};
            let (began, mut line) = (Instant::now(), Vec::new());
            let mut stream = std::os::unix::net::UnixStream::connect(team.socket()).unwrap();
            writeln!(stream, "{request}").unwrap();
            std::io::BufReader::with_capacity(1 << 20, stream)
                .read_until(b'\n', &mut line)
                .unwrap();
            assert!(line.len() > 10_000);
            began.elapsed()
        };
        print(name, (0..11).map(once).collect());
    }
    chain(&team, "card to child among 10,000", &json!({}));

    // The threads that blocking work has left must end first.
    let (pid, idle) = (team.daemon_pid(), Duration::from_secs(20));
    std::thread::sleep(Duration::from_secs(30));
    let before = context_switches(pid);
    std::thread::sleep(idle);
    println!("wake-ups in {idle:?}: {}", context_switches(pid).abs_diff(before));
}
