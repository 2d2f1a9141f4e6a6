//! The `kubernetes` backend: one pod an agent, placed by the cluster, through `kubectl`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{BackendKind, Machine, MachineProperties, MachineScope, MachineSpec, upload_command};
use crate::program::Program;
use crate::protected_folders::ProtectedFolders;
use crate::script::Output;

const SHORT_TIMEOUT: Duration = Duration::from_secs(30);
const LONG_TIMEOUT: Duration = Duration::from_secs(900);

/// A container that waits for one of these reasons will not start by itself.
const FATAL_WAIT_REASONS: &[&str] =
    &["ErrImage", "ImagePullBackOff", "InvalidImageName", "CreateContainer"];

pub const KIND: BackendKind = BackendKind {
    name: "kubernetes",
    scope: MachineScope::Agent,
    lacks: &[],
    start_dir: |_| "/workspace",
    machine: pod,
};

struct Pod {
    kubectl: Program,
    spec: MachineSpec,
    mirrored: Option<PathBuf>,
}

fn pod(spec: &MachineSpec) -> Result<Box<dyn Machine>> {
    let terminal = &spec.terminal;
    let kubectl = (spec.program("kubectl")?)
        .with(terminal.kubernetes_context.iter().map(|name| format!("--context={name}")))
        .with(terminal.kubernetes_namespace.iter().map(|name| format!("--namespace={name}")));
    let mirrored = (terminal.kubernetes_sync_workspace).then(|| {
        ProtectedFolders::of(&spec.home, &spec.env).workspace(&spec.workspace, "kubernetes")
    });
    Ok(Box::new(Pod { kubectl, spec: spec.clone(), mirrored: mirrored.transpose()? }))
}

#[async_trait]
impl Machine for Pod {
    async fn find(&self) -> Result<bool> {
        Ok(is_usable(&self.get().await?))
    }

    async fn create(&self) -> Result<()> {
        let name = &self.spec.name;
        let mut pod = self.get().await?;
        if !pod.is_null() && (is_terminating(&pod) || has_finished(&pod)) {
            self.delete(&["--force", "--grace-period=0"]).await?;
            pod = Value::Null;
        }
        if pod.is_null() {
            let manifest = self.manifest().to_string();
            let created = self
                .kubectl
                .run(&["create", "--validate=false", "--filename=-"], &manifest, SHORT_TIMEOUT)
                .await;
            created.context(
                "cannot create a pod; check terminal.kubernetes_namespace and your rights in it",
            )?;
        }
        let timeout = Duration::from_secs(self.spec.terminal.kubernetes_start_timeout);
        let began = Instant::now();
        loop {
            let wait = ["wait", "--for=condition=Ready", "--timeout=4s", "pod", name];
            if self.kubectl.run(&wait, "", SHORT_TIMEOUT).await.is_ok() {
                return Ok(());
            }
            let pod = self.get().await?;
            if is_usable(&pod) {
                return Ok(());
            }
            ensure!(
                !pod.is_null() && !is_terminating(&pod),
                "the pod {name} was deleted as it started"
            );
            let wait_reason = wait_reason(&pod);
            if has_finished(&pod)
                || FATAL_WAIT_REASONS.iter().any(|reason| wait_reason.starts_with(reason))
            {
                bail!(
                    "the pod {name} cannot start ({wait_reason}); check terminal.kubernetes_image"
                );
            }
            ensure!(
                began.elapsed() < timeout,
                "the pod {name} has not started ({wait_reason}); check terminal.container_cpu and container_memory"
            );
            // `wait` fails at once for one who may not watch pods.
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        self.inside().stream(&["sh"], script)
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        self.inside().run(&upload_command(path, text), text, LONG_TIMEOUT).await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        self.delete(&["--wait=false"]).await
    }

    fn properties(&self) -> MachineProperties {
        MachineProperties {
            outlives_daemon: true,
            mirrored: self.mirrored.clone(),
            ..MachineProperties::default()
        }
    }
}

impl Pod {
    fn inside(&self) -> Program {
        self.kubectl.clone().with(["exec", "--stdin", "--container=shell", &self.spec.name, "--"])
    }

    /// Returns the pod, or null if there is none.
    async fn get(&self) -> Result<Value> {
        let get = ["get", "pod", &self.spec.name, "--ignore-not-found", "--output=json"];
        let pod = self.kubectl.run(&get, "", SHORT_TIMEOUT / 2).await;
        let pod = pod.context(
            "cannot reach the cluster; check KUBECONFIG and terminal.kubernetes_context",
        )?;
        Ok(serde_json::from_str(&pod).unwrap_or_default())
    }

    async fn delete(&self, options: &[&str]) -> Result<()> {
        let delete =
            self.kubectl.clone().with(["delete", "pod", &self.spec.name, "--ignore-not-found"]);
        delete.run(options, "", SHORT_TIMEOUT).await.map(drop)
    }

    fn manifest(&self) -> Value {
        let MachineSpec { name, home, home_id, session, owner, terminal, .. } = &self.spec;
        let mut resources = json!({"requests": {}, "limits": {}});
        if terminal.container_cpu > 0.0 {
            resources["requests"]["cpu"] =
                format!("{}m", (terminal.container_cpu * 1000.0).ceil()).into();
        }
        if terminal.container_memory > 0 {
            resources["requests"]["memory"] = format!("{}Mi", terminal.container_memory).into();
            resources["limits"]["memory"] = resources["requests"]["memory"].clone();
        }
        if terminal.container_disk > 0 {
            resources["limits"]["ephemeral-storage"] =
                format!("{}Mi", terminal.container_disk).into();
            // Without this, the limit would be requested too.
            resources["requests"]["ephemeral-storage"] = "0".into();
        }
        let profile = hermes_proto::text::head(home.name(), 63).trim_end_matches(['-', '_']);
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {
                "app.kubernetes.io/managed-by": "hermes",
                "hermes-profile": profile,
                "hermes-home": home_id,
                "hermes-session": session,
                "hermes-agent": owner,
            }},
            "spec": {
                "restartPolicy": "Never",
                "activeDeadlineSeconds": terminal.kubernetes_deadline_seconds,
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "nodeSelector": terminal.kubernetes_node_selector,
                "topologySpreadConstraints": [{
                    "maxSkew": 1,
                    "topologyKey": "kubernetes.io/hostname",
                    "whenUnsatisfiable": "ScheduleAnyway",
                    "labelSelector": {"matchLabels": {"hermes-session": session}},
                }],
                "volumes": [{"name": "workspace", "emptyDir": {}}],
                "containers": [{
                    "name": "shell",
                    "image": terminal.kubernetes_image,
                    // A waiting shell reaps orphans, which `sleep` alone would not.
                    "command": ["sh", "-c", "trap exit TERM; while :; do sleep 86400 & wait; done"],
                    "resources": resources,
                    "volumeMounts": [{"name": "workspace", "mountPath": "/workspace"}],
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "seccompProfile": {"type": "RuntimeDefault"},
                        "capabilities": {
                            "drop": ["ALL"],
                            "add": ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"],
                        },
                    },
                }],
            },
        })
    }
}

fn is_usable(pod: &Value) -> bool {
    !is_terminating(pod) && pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
}

fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

fn has_finished(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"))
}

/// Returns the cluster's explanation of why a pod does not run.
fn wait_reason(pod: &Value) -> String {
    let status = &pod["status"];
    let container = &status["containerStatuses"][0]["state"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let mut causes =
        [&container["waiting"], &container["terminated"], status].into_iter().chain(conditions);
    let message = causes.find_map(|cause| {
        Some(format!(
            "{} {}",
            cause["reason"].as_str()?,
            cause["message"].as_str().unwrap_or_default()
        ))
    });
    message.as_deref().unwrap_or("no reason given").trim().to_owned()
}
