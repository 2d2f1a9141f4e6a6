//! What a finished command has left running.

use crate::support::*;

#[test]
fn ps_lists_it_and_stop_ends_it_alone() {
    let hermes = Hermes::new(scripted_calls);
    let all @ [first, second, job] = &[(); 3].map(|()| Sleeper::new());
    let mut agent = ScriptedAgent::new(&hermes);
    agent.output(format!("nohup {first} &>/dev/null &"));
    let starter = agent.background(format!("setsid -f {second}"));
    agent.process("wait", &starter);
    agent.background(format!("{job} & wait"));
    all.iter().for_each(Sleeper::wait_running);
    let listed = hermes.json(&["ps", "--session", &agent.session])["processes"].take();
    let commands = Vec::from_iter(listed.items().iter().map(|it| it["command"].text()));
    let left = commands.iter().filter(|it| **it == "sleep (left by a command)");
    assert_eq!((commands.len(), left.count()), (3, 2), "{listed}");
    assert_contains(&hermes.run(&["stop", "proc_"]).fails(1), "ambiguous");

    hermes.crash_and_restart();
    let id = listed[0]["id"].text();
    assert_contains(&hermes.run(&["logs", id]).fails(1), "has no log");
    hermes.run(&["stop", id]).ok();
    assert!(!first.is_running() && second.is_running() && job.is_running());
    hermes.run(&["-z", "and now?", "-r", &agent.session]).ok();
    assert_eq!(hermes.model.last(&agent.name).times_told("was stopped by a person"), 1);
}

#[test]
fn it_ends_with_a_killed_supervisor_but_what_a_later_command_leaves_does_not() {
    let hermes = Hermes::new(scripted_calls);
    let [stray, job, later] = &[(); 3].map(|()| Sleeper::new());
    let mut agent = ScriptedAgent::new(&hermes);
    agent.output(format!("{stray} &>/dev/null &"));
    agent.background(job.to_string());
    [stray, job].iter().for_each(|it| it.wait_running());
    hermes.kill_supervisor();
    job.wait_gone();
    agent.output(format!("{later} &>/dev/null &"));
    later.wait_running();
    stray.wait_gone();
    assert!(later.is_running());
}
