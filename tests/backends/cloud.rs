//! The cloud backends, each against a fake of its service, and what holds for all of them.

mod daytona;
mod managed_modal;
mod modal;
mod vercel;

use super::{Bench, Machines, Setup, Target, component};
use crate::support::cloud::{CLOUD_KEY, Cloud, Yard};
use crate::support::*;

impl Machines for Yard {
    fn count(&self) -> usize {
        self.list("running").len()
    }

    fn destroy(&self) {
        self.list("running").iter().for_each(|id| self.halt(id, None));
    }
}

/// The key is in `.env`, where a daemon that starts after a crash finds it.
fn target(hermes: &Hermes, backend: &str, yard: Yard, env: Vec<(&'static str, String)>) -> Target {
    let (keys, env): (Vec<_>, _) = env.into_iter().partition(|(_, value)| value == CLOUD_KEY);
    let dotenv: String = keys.iter().map(|(name, key)| format!("{name}={key}\n")).collect();
    hermes.write(hermes.home.join(".env"), dotenv);
    Target {
        config: format!("backend: {backend}\ncwd: '~'"),
        env,
        sees_the_host: true,
        machines: Some(Box::new(yard)),
        ..Target::default()
    }
}

fn serving(cloud: Cloud, target: Target) -> Target {
    Target { _server: Some(Box::new(cloud)), ..target }
}

fn cloud(bench: &Bench) -> &Cloud {
    bench.target._server.as_ref().unwrap().downcast_ref().unwrap()
}

/// Only where nothing but loopback can be reached may a vendor's SDK run.
fn sdks() -> String {
    let devices = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(devices.lines().count() <= 1, "this network has routes; see packaging/components");
    component("CLOUD_SDKS")
}

fn support_file(name: &str) -> String {
    format!("{}/tests/support/cloud/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn files_outlast_idleness_only_if_persistent(setup: Setup) {
    for (persistent, expected) in [(true, "kept"), (false, "gone")] {
        let bench =
            Bench::new(setup, &format!("lifetime_seconds: 1\ncontainer_persistent: {persistent}"));
        let (yard, mut agent) = (Yard::new(&bench.hermes), bench.agent());
        if !bench.lacks("upload") {
            bench.hermes.write(bench.hermes.home.join("cache/documents/private"), "");
        }
        agent.output("echo kept >file");
        eventually("the idle sandbox to go", || yard.count() == 0);
        let saved = yard.list("saved");
        assert_eq!(saved.len(), usize::from(persistent));
        assert!(saved.iter().all(|id| !yard.saved(id).join(".hermes").exists()));
        assert_eq!(agent.output("cat file 2>/dev/null || echo gone"), expected);
    }
}

fn a_bad_key_is_named_and_never_shown(setup: Setup, variable: &str) {
    let bench = Bench::new(setup, "");
    let (hermes, dotenv) = (&bench.hermes, bench.hermes.home.join(".env"));
    let good = hermes.read(&dotenv);
    assert_eq!(bench.agent().output(format!("echo \"[${variable}]\"")), "[]");
    hermes.model.take_requests();
    for bad in [good.replace(CLOUD_KEY, "wrong-key-77"), String::new()] {
        hermes.write(&dotenv, bad);
        let said = bench.refusal();
        assert_contains(&said, "backend cannot be used");
        assert_contains(&said, variable);
        assert_lacks(&(said + &hermes.log()), "wrong-key-77");
    }
    hermes.write(&dotenv, good);
    assert_lacks(&hermes.log(), CLOUD_KEY);
}

fn an_unreachable_service_is_an_error(setup: Setup, variable: &'static str) {
    let mut bench = Bench::new(setup, "");
    // Bound by us, so that it is nobody else's, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = format!("http://{}", socket.local_addr().unwrap());
    for (url, cause) in [(closed, "cannot reach"), ("not a url".into(), "must be https")] {
        bench.target.env.push((variable, url));
        let said = bench.refusal();
        assert_contains(&said, cause);
        assert_contains(&said, variable);
    }
    assert!(!bench.hermes.project.join("ran").exists());
}

/// `make` and `run` are the routes that make a sandbox and start a command.
fn a_lost_answer_makes_nothing_twice(setup: Setup, make: &'static str, run: &'static str) {
    use crate::support::cloud::Answer;
    let lose = |_: &_, usual: &dyn Fn() -> Answer| {
        usual();
        Answer::HangUp
    };
    let bench = Bench::new(setup, "");
    let (cloud, mut agent) = (cloud(&bench), bench.agent());
    cloud.once(make, lose);
    agent.shell("true");
    agent.output("true");
    assert_eq!(cloud.yard.count(), 1);

    let (before, sleeper) = (cloud.asked(run).len(), Sleeper::new());
    let (home, started) = (cloud.yard.running(&cloud.yard.list("running")[0]), sleeper.to_string());
    cloud.once(run, move |_, usual| {
        usual();
        eventually("the command to start", || home.join("count").exists());
        Answer::HangUp
    });
    let result = agent.shell(format!("echo ran >>count; {started}"));
    assert_contains(result["error"].text(), "backend failed");
    assert!(cloud.asked(run).len() > before);
    sleeper.wait_gone();
    assert_eq!(agent.output("cat count"), "ran");
}

/// `route` is the first to stream a command's output, and `pieces` reach into its first line.
fn broken_output_is_taken_up_again(setup: Setup, route: &'static str, pieces: usize) {
    let bench = Bench::new(setup, "");
    let (cloud, mut agent) = (cloud(&bench), bench.agent());
    agent.output("true");
    let before = cloud.asked("GET /logs").len();
    cloud.once(route, move |_, usual| usual().cut(pieces));
    let command = "echo é >>count; cat count; sleep 0.3; echo two; sleep 0.1; echo three";
    assert_eq!(agent.output(command), "é\ntwo\nthree");
    assert!(cloud.asked("GET /logs").len() > before + usize::from(route == "GET /logs"));
}
