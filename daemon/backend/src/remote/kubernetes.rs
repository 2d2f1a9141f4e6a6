//! The `kubernetes` backend: one pod an agent, placed by the cluster, through `kubectl`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Kind, Machine, Scope, Site, Traits, receiver};
use crate::program::Program;
use crate::provisions::Guarded;
use crate::script::Output;

const QUICK: Duration = Duration::from_secs(30);
const SLOW: Duration = Duration::from_secs(900);

/// A container that waits for one of these reasons will not start by itself.
const HOPELESS: &[&str] = &["ErrImage", "ImagePullBackOff", "InvalidImageName", "CreateContainer"];

pub const KIND: Kind = Kind {
    name: "kubernetes",
    scope: Scope::Agent,
    lacks: &[],
    start_dir: |_| "/workspace",
    machine: pod,
};

struct Pod {
    kubectl: Program,
    site: Site,
    mirrored: Option<PathBuf>,
}

fn pod(site: &Site) -> Result<Box<dyn Machine>> {
    let terminal = &site.terminal;
    let kubectl = (site.program("kubectl")?)
        .with(terminal.kubernetes_context.iter().map(|name| format!("--context={name}")))
        .with(terminal.kubernetes_namespace.iter().map(|name| format!("--namespace={name}")));
    let mirrored = (terminal.kubernetes_sync_workspace)
        .then(|| Guarded::of(&site.home, &site.env).workspace(&site.workspace, "kubernetes"));
    Ok(Box::new(Pod { kubectl, site: site.clone(), mirrored: mirrored.transpose()? }))
}

#[async_trait]
impl Machine for Pod {
    async fn find(&self) -> Result<bool> {
        Ok(is_usable(&self.get().await?))
    }

    async fn create(&self) -> Result<()> {
        let name = &self.site.name;
        let mut pod = self.get().await?;
        if !pod.is_null() && (is_leaving(&pod) || is_over(&pod)) {
            self.delete(&["--force", "--grace-period=0"]).await?;
            pod = Value::Null;
        }
        if pod.is_null() {
            let manifest = self.manifest().to_string();
            let created = self
                .kubectl
                .run(&["create", "--validate=false", "--filename=-"], &manifest, QUICK)
                .await;
            created.context(
                "cannot create a pod; check terminal.kubernetes_namespace and your rights in it",
            )?;
        }
        let patience = Duration::from_secs(self.site.terminal.kubernetes_start_timeout);
        let began = Instant::now();
        loop {
            let wait = ["wait", "--for=condition=Ready", "--timeout=4s", "pod", name];
            if self.kubectl.run(&wait, "", QUICK).await.is_ok() {
                return Ok(());
            }
            let pod = self.get().await?;
            if is_usable(&pod) {
                return Ok(());
            }
            ensure!(
                !pod.is_null() && !is_leaving(&pod),
                "the pod {name} was deleted as it started"
            );
            let obstacle = obstacle(&pod);
            if is_over(&pod) || HOPELESS.iter().any(|reason| obstacle.starts_with(reason)) {
                bail!("the pod {name} cannot start ({obstacle}); check terminal.kubernetes_image");
            }
            ensure!(
                began.elapsed() < patience,
                "the pod {name} has not started ({obstacle}); check terminal.container_cpu and container_memory"
            );
            // `wait` fails at once for one who may not watch pods.
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn exec(&self, script: &str) -> Result<Output> {
        self.inside().stream(&["sh"], script)
    }

    async fn upload(&self, path: &str, text: &str) -> Result<()> {
        self.inside().run(&receiver(path, text), text, SLOW).await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        self.delete(&["--wait=false"]).await
    }

    fn traits(&self) -> Traits {
        Traits { outlives_daemon: true, mirrored: self.mirrored.clone(), ..Traits::default() }
    }
}

impl Pod {
    fn inside(&self) -> Program {
        self.kubectl.clone().with(["exec", "--stdin", "--container=shell", &self.site.name, "--"])
    }

    /// Null if there is none.
    async fn get(&self) -> Result<Value> {
        let get = ["get", "pod", &self.site.name, "--ignore-not-found", "--output=json"];
        let pod = self.kubectl.run(&get, "", QUICK / 2).await;
        let pod = pod.context(
            "cannot reach the cluster; check KUBECONFIG and terminal.kubernetes_context",
        )?;
        Ok(serde_json::from_str(&pod).unwrap_or_default())
    }

    async fn delete(&self, options: &[&str]) -> Result<()> {
        let delete =
            self.kubectl.clone().with(["delete", "pod", &self.site.name, "--ignore-not-found"]);
        delete.run(options, "", QUICK).await.map(drop)
    }

    fn manifest(&self) -> Value {
        let Site { name, home, home_id, session, owner, terminal, .. } = &self.site;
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
            // Or else the limit would be requested too.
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
    !is_leaving(pod) && pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
}

fn is_leaving(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

fn is_over(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"))
}

/// The cluster's own words on why a pod does not run.
fn obstacle(pod: &Value) -> String {
    let status = &pod["status"];
    let container = &status["containerStatuses"][0]["state"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let mut causes =
        [&container["waiting"], &container["terminated"], status].into_iter().chain(conditions);
    let words = causes.find_map(|cause| {
        Some(format!(
            "{} {}",
            cause["reason"].as_str()?,
            cause["message"].as_str().unwrap_or_default()
        ))
    });
    words.as_deref().unwrap_or("no reason given").trim().to_owned()
}
