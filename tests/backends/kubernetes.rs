//! The `kubernetes` backend against a real cluster of two nodes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use super::{BackendFixture, BackendTarget, Machines, component, path_with};
use crate::support::*;

const OURS: &str = "--selector=app.kubernetes.io/managed-by=hermes";

/// The script runs one test at a time, so every pod is this test's.
struct Cluster;

fn kubernetes(hermes: &Hermes) -> BackendTarget {
    let image = component("TEST_IMAGE");
    BackendTarget {
        config: format!(
            "backend: kubernetes\nkubernetes_image: {image}\ncontainer_cpu: 0.05\ncontainer_memory: 128"
        ),
        env: vec![
            path_with(hermes, &PathBuf::from(component("TEST_KUBECTL_BIN"))),
            ("KUBECONFIG", component("TEST_KUBECONFIG")),
        ],
        machines: Some(Box::new(Cluster)),
        ..BackendTarget::default()
    }
}

impl Cluster {
    fn kubectl(&self, args: &[&str]) -> Output {
        let program = PathBuf::from(component("TEST_KUBECTL_BIN")).join("kubectl");
        Command::new(program).env("KUBECONFIG", component("TEST_KUBECONFIG")).args(args).run()
    }

    fn pods(&self) -> Vec<Value> {
        self.kubectl(&["get", "pods", OURS, "--output=json"]).json()["items"].items().to_vec()
    }
}

impl Machines for Cluster {
    fn count(&self) -> usize {
        self.pods().len()
    }

    fn destroy(&self) {
        self.kubectl(&["delete", "pods", OURS]);
    }
}

conformance!(
    #[ignore = "needs a cluster: packaging/components/kubernetes.sh"]
    kubernetes
);

#[test]
#[ignore = "needs a cluster: packaging/components/kubernetes.sh"]
fn the_workspace_goes_in_and_changes_come_back() {
    let fixture = BackendFixture::new(kubernetes, "kubernetes_sync_workspace: true");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    for (path, text) in [
        ("src/old", "old"),
        ("doomed", ""),
        (".gitignore", "build/\n"),
        ("build/big", ""),
        (".git/config", ""),
    ] {
        hermes.write(path, text);
    }
    assert_eq!(agent.output("find . -type f | sort"), "./.gitignore\n./doomed\n./src/old");
    agent.run_subagent(&[
        shell("echo new >src/old; rm doomed; echo : >run; chmod +x run; ln -s /etc/passwd link"),
        shell("mkdir -p build .git/hooks; touch build/output .git/hooks/pre-commit"),
        ("write_file", json!({"path": "by/tool", "content": "tool"})),
    ]);
    let listing = hermes.program("sh").args(["-c", "./run && find . ! -type d | sort"]).run().ok();
    assert_eq!(listing, "./.git/config\n./.gitignore\n./build/big\n./by/tool\n./run\n./src/old\n");
    assert_eq!(agent.output("cat src/old by/tool; ! test -e doomed"), "new\ntool");

    let sleeper = Sleeper::new();
    let command = json!({"command": format!("echo mine >src/old; {sleeper}"), "timeout": 5});
    agent.begin(("terminal", command));
    sleeper.wait_running();
    hermes.write("src/old", "theirs");
    assert_contains(agent.finish()["backend_note"].text(), "Someone else changed src/old");
    assert_eq!(agent.output("cat src/old src/old.conflict-*"), "theirsmine");
}

#[test]
#[ignore = "needs a cluster: packaging/components/kubernetes.sh"]
fn an_image_that_cannot_be_had_is_an_error_that_names_the_key() {
    let fixture = BackendFixture::new(
        |hermes| BackendTarget { config: "backend: kubernetes".into(), ..kubernetes(hermes) },
        "kubernetes_image: Not/An:Image\ncontainer_cpu: 0\ncontainer_memory: 0",
    );
    assert_contains(
        fixture.agent().shell("true")["error"].text(),
        "check terminal.kubernetes_image",
    );
}

#[test]
#[ignore = "needs a cluster: packaging/components/kubernetes.sh"]
fn twelve_subagents_over_two_nodes_survive_a_steer_a_stop_a_lost_pod_and_a_crash() {
    let fixture = BackendFixture::new(kubernetes, "kubernetes_sync_workspace: true");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    let sleepers = [(); 12].map(|()| Sleeper::new());
    let calls = |index: usize| {
        [shell(sleepers[index].to_string()), shell(format!("echo {index} >>result-{index}"))]
    };
    let ids: Vec<String> = (0..12).map(|index| agent.spawn(&calls(index))).collect();
    sleepers.iter().for_each(Sleeper::wait_running);
    let pods = Cluster.pods();
    let nodes: BTreeSet<_> = pods.iter().map(|pod| pod["spec"]["nodeName"].text()).collect();
    assert_eq!((pods.len(), nodes.len()), (12, 2));

    agent.rpc.steer(&ids[0], &calls_prompt(&[shell("echo steered >>result-0")]));
    agent.rpc.stop(&ids[1]);
    Cluster.kubectl(&["delete", "pod", &format!("--selector=hermes-agent={}", ids[2])]).ok();
    agent.rpc.wait_ended(&ids[2]);
    assert_contains(
        hermes.model.last(&calls_prompt(&calls(2))).last_result()["backend_note"].text(),
        "lost",
    );
    hermes.crash_and_restart();

    for (index, id) in ids.iter().enumerate() {
        let status = hermes.wait(id)["status"].clone();
        let result = std::fs::read_to_string(hermes.project.join(format!("result-{index}"))).ok();
        let expected = match index {
            0 => ("completed", Some("steered\n".to_owned())),
            1 => ("interrupted", None),
            _ => ("completed", Some(format!("{index}\n"))),
        };
        assert_eq!((status.text(), result), expected);
    }
    sleepers.iter().for_each(Sleeper::wait_gone);
    eventually("every pod to go", || Cluster.count() == 0);
}
