//! The `docker` backend against a real engine: Docker's, or Podman.

use std::process::Command;

use super::{BackendFixture, BackendTarget, Machines, component};
use crate::support::*;

/// The script runs one test at a time, so every container is this test's.
struct Engine;

fn program() -> String {
    std::env::var("TEST_DOCKER_PROGRAM").unwrap_or_else(|_| "docker".into())
}

fn docker(hermes: &Hermes) -> BackendTarget {
    let mut env = vec![("DOCKER_HOST", component("TEST_DOCKER_HOST"))];
    let folder = std::path::PathBuf::from(program()).parent().map(|it| it.to_owned());
    env.extend(folder.filter(|it| it.is_absolute()).map(|it| super::path_with(hermes, &it)));
    BackendTarget {
        config: format!(
            "backend: docker\ndocker_image: {}\ndocker_network: false",
            component("TEST_IMAGE")
        ),
        env,
        machines: Some(Box::new(Engine)),
        ..BackendTarget::default()
    }
}

impl Engine {
    fn run(&self, args: &[&str]) -> String {
        Command::new(program())
            .env("DOCKER_HOST", component("TEST_DOCKER_HOST"))
            .args(args)
            .run()
            .stdout
    }

    fn containers(&self) -> String {
        self.run(&["ps", "--all", "--quiet", "--filter=label=hermes-agent=1"])
    }
}

impl Machines for Engine {
    fn count(&self) -> usize {
        self.containers().lines().count()
    }

    fn destroy(&self) {
        self.containers().lines().for_each(|id| drop(self.run(&["rm", "--force", id])));
    }
}

conformance!(
    #[ignore = "needs a Docker engine: packaging/components/docker.sh"]
    docker
);

#[test]
#[ignore = "needs a Docker engine: packaging/components/docker.sh"]
fn the_home_persists_and_privileges_are_dropped() {
    let fixture = BackendFixture::new(docker, "");
    let status = fixture
        .agent()
        .output("echo kept >file; pwd; grep -E 'CapEff|NoNewPrivs' /proc/self/status");
    assert_eq!(status, "/root\nCapEff:\t00000000000000cb\nNoNewPrivs:\t1");
    assert_eq!(fixture.agent().output("cat file"), "kept");
    let fixture = BackendFixture::new(docker, "container_persistent: false");
    fixture.agent().output("echo lost >file");
    fixture.agent().output("! test -e file");
    Engine.destroy();
}

#[test]
#[ignore = "needs a Docker engine: packaging/components/docker.sh"]
fn the_workspace_is_mounted_on_request() {
    let fixture = BackendFixture::new(
        docker,
        "docker_mount_cwd_to_workspace: true\ndocker_run_as_host_user: true",
    );
    fixture.hermes.write("in", "from the host");
    assert_eq!(fixture.agent().output("pwd; cp in out"), "/workspace");
    assert_eq!(fixture.hermes.read("out"), "from the host");
}
