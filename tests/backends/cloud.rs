//! The cloud backends, each against a fake of its service, and what holds for all of them.

mod daytona;
mod managed_modal;
mod modal;
mod vercel;

use super::{BackendFixture, BackendTarget, Machines, TargetSetup, component};
use crate::support::cloud::{CLOUD_KEY, Cloud, SandboxStore};
use crate::support::*;

impl Machines for SandboxStore {
    fn count(&self) -> usize {
        self.list("running").len()
    }

    fn destroy(&self) {
        self.list("running").iter().for_each(|id| self.halt(id, None));
    }
}

/// The key is in `.env`, where a daemon that starts after a crash finds it.
fn target(
    hermes: &Hermes,
    backend: &str,
    store: SandboxStore,
    env: Vec<(&'static str, String)>,
) -> BackendTarget {
    let (keys, env): (Vec<_>, _) = env.into_iter().partition(|(_, value)| value == CLOUD_KEY);
    let dotenv: String = keys.iter().map(|(name, key)| format!("{name}={key}\n")).collect();
    hermes.write(hermes.home.join(".env"), dotenv);
    BackendTarget {
        config: format!("backend: {backend}\ncwd: '~'"),
        env,
        sees_the_host: true,
        machines: Some(Box::new(store)),
        ..BackendTarget::default()
    }
}

fn serving(cloud: Cloud, target: BackendTarget) -> BackendTarget {
    BackendTarget { _server: Some(Box::new(cloud)), ..target }
}

fn cloud(fixture: &BackendFixture) -> &Cloud {
    fixture.target._server.as_ref().unwrap().downcast_ref().unwrap()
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

fn files_outlast_idleness_only_if_persistent(setup: TargetSetup) {
    for (persistent, expected) in [(true, "kept"), (false, "gone")] {
        let fixture = BackendFixture::new(
            setup,
            &format!("lifetime_seconds: 1\ncontainer_persistent: {persistent}"),
        );
        let (store, mut agent) = (SandboxStore::new(&fixture.hermes), fixture.agent());
        if !fixture.lacks("upload") {
            fixture.hermes.write(fixture.hermes.home.join("cache/documents/private"), "");
        }
        agent.output("echo kept >file");
        eventually("the idle sandbox to go", || store.count() == 0);
        let saved = store.list("saved");
        assert_eq!(saved.len(), usize::from(persistent));
        assert!(saved.iter().all(|id| !store.saved(id).join(".hermes").exists()));
        assert_eq!(agent.output("cat file 2>/dev/null || echo gone"), expected);
    }
}

fn a_bad_key_is_named_and_never_shown(setup: TargetSetup, variable: &str) {
    let fixture = BackendFixture::new(setup, "");
    let (hermes, dotenv) = (&fixture.hermes, fixture.hermes.home.join(".env"));
    let good = hermes.read(&dotenv);
    assert_eq!(fixture.agent().output(format!("echo \"[${variable}]\"")), "[]");
    hermes.model.take_requests();
    for bad in [good.replace(CLOUD_KEY, "wrong-key-77"), String::new()] {
        hermes.write(&dotenv, bad);
        let said = fixture.refusal();
        assert_contains(&said, "backend cannot be used");
        assert_contains(&said, variable);
        assert_lacks(&(said + &hermes.log()), "wrong-key-77");
    }
    hermes.write(&dotenv, good);
    assert_lacks(&hermes.log(), CLOUD_KEY);
}

fn an_unreachable_service_is_an_error(setup: TargetSetup, variable: &'static str) {
    let mut fixture = BackendFixture::new(setup, "");
    // The port is bound so that nobody else takes it, but nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = format!("http://{}", socket.local_addr().unwrap());
    for (url, cause) in [(closed, "cannot reach"), ("not a url".into(), "must be https")] {
        fixture.target.env.push((variable, url));
        let said = fixture.refusal();
        assert_contains(&said, cause);
        assert_contains(&said, variable);
    }
    assert!(!fixture.hermes.project.join("ran").exists());
}

/// `make` and `run` are the routes that make a sandbox and start a command.
fn a_lost_answer_makes_nothing_twice(setup: TargetSetup, make: &'static str, run: &'static str) {
    use crate::support::cloud::HttpResponse;
    let lose = |_: &_, usual: &dyn Fn() -> HttpResponse| {
        usual();
        HttpResponse::HangUp
    };
    let fixture = BackendFixture::new(setup, "");
    let (cloud, mut agent) = (cloud(&fixture), fixture.agent());
    cloud.once(make, lose);
    agent.shell("true");
    agent.output("true");
    assert_eq!(cloud.store.count(), 1);

    let (before, sleeper) = (cloud.requests(run).len(), Sleeper::new());
    let (home, started) =
        (cloud.store.running(&cloud.store.list("running")[0]), sleeper.to_string());
    cloud.once(run, move |_, usual| {
        usual();
        eventually("the command to start", || home.join("count").exists());
        HttpResponse::HangUp
    });
    let result = agent.shell(format!("echo ran >>count; {started}"));
    assert_contains(result["error"].text(), "backend failed");
    assert!(cloud.requests(run).len() > before);
    sleeper.wait_gone();
    assert_eq!(agent.output("cat count"), "ran");
}

/// `route` is the first to stream a command's output, and `pieces` reach into its first line.
fn broken_output_is_resumed(setup: TargetSetup, route: &'static str, pieces: usize) {
    let fixture = BackendFixture::new(setup, "");
    let (cloud, mut agent) = (cloud(&fixture), fixture.agent());
    agent.output("true");
    let before = cloud.requests("GET /logs").len();
    cloud.once(route, move |_, usual| usual().cut(pieces));
    let command = "echo é >>count; cat count; sleep 0.3; echo two; sleep 0.1; echo three";
    assert_eq!(agent.output(command), "é\ntwo\nthree");
    assert!(cloud.requests("GET /logs").len() > before + usize::from(route == "GET /logs"));
}
