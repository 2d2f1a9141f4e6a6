//! The keys of the backends on which commands run.

use std::collections::BTreeMap;

use crate::config::schema::sections;

const IMAGE: &str = "nikolaik/python-nodejs:python3.11-nodejs20";

sections! {
    Terminal {
        /// `local`, `sandbox`, `docker`, `ssh`, `singularity`, `kubernetes`, `modal`, `daytona`,
        /// `vercel_sandbox` or `managed_modal`. A change holds from a session's next prompt.
        backend: String = "local".into(),
        /// Where commands start on a remote machine; it is made if missing. On `local` and
        /// `sandbox`, the folder of bots and scheduled jobs. `.`, `auto` and `cwd` stand for no
        /// choice.
        cwd: Option<String>,
        /// The `HOME` of commands. `real` keeps yours. `profile` uses `home/` in the profile's
        /// home, with yours in `HERMES_REAL_HOME`; where nothing can be mounted, it is
        /// `~/.hermes-homes/PROFILE`. `auto` is `real`, unless Hermes runs in a container and that
        /// folder exists.
        home_mode: String = "auto".into(),
        /// The seconds that a command may take when the model gives no timeout.
        timeout: u64 [1..] = 180,
        /// The longest timeout that a model may give, and the time that a check, a setup or a
        /// `!command` has.
        max_foreground_timeout: u64 [1..] = 600,
        /// The seconds between TERM and KILL when a command is ended.
        daemon_term_grace_seconds: f64 = 2.0,
        /// The memory of all of one agent's commands, under systemd; by default three quarters of
        /// the machine's. They get no swap, and at the limit the kernel kills the largest. 0 is no
        /// limit.
        max_memory_mb: Option<u64>,
        /// The processes and threads of one agent's commands, under systemd. 0 is no limit.
        max_processes: u64 = 4096,
        /// Variables of the session that commands get on a backend other than `local`. Never
        /// provider keys or bot tokens.
        env_passthrough: Vec<String>,
        /// Files of the profile's home that commands get on other backends, under `$HERMES_HOME`. A
        /// path is refused if it is absolute, leaves the home, names `.env`, `logins.json`,
        /// `auth.json` or `config.yaml`, or lies in `profiles`, `sessions`, `run`, `logs`,
        /// `backups` or `sandboxes`.
        credential_files: Vec<String>,
        /// On `local`, files such as `~/.nvm/nvm.sh` whose exported variables commands get. A
        /// missing file is skipped; one that exits, or hangs for 30 seconds, is an error.
        shell_init_files: Vec<String>,
        /// Jobs that the Python program wrote get what `~/.profile`, `~/.bash_profile` and
        /// `~/.bashrc` export, unless `shell_init_files` is set.
        auto_source_bashrc: bool = true,
        /// A container or remote machine that runs nothing for this long is removed.
        lifetime_seconds: u64 [1..] = 300,
        /// Where backends keep their files; by default `sandboxes`. It is within the home unless it
        /// is absolute.
        sandbox_dir: Option<String>,
        /// Whether commands in the sandbox reach the network.
        sandbox_network: bool = true,
        /// More paths that the sandbox may read. One that does not exist is skipped, and one that
        /// contains your home or a Hermes home is refused.
        sandbox_read_paths: Vec<String>,
        /// More paths that the sandbox may write, by the same rules.
        sandbox_write_paths: Vec<String>,
        /// Whether worktrees get the project's ignored folders. The mounts need a user namespace,
        /// in which `sudo` does not work.
        worktree_mounts: bool = true,
        /// Cores. 0 is no limit. Modal and Daytona both reserve and limit cores and memory, and a
        /// core at Daytona is two vCPUs. Vercel gives 2048 MB a CPU, and the lowest power of two of
        /// CPUs that covers both.
        container_cpu: f64 = 1.0,
        /// Megabytes of memory. 0 is no limit.
        container_memory: u64 = 5120,
        /// Megabytes of disk. 0 is no limit. Docker needs a storage driver with quotas, and Modal
        /// and Vercel ignore it.
        container_disk: u64 = 51_200,
        /// Keeps `/root` and `/workspace` under `sandbox_dir`, shared by the profile's sessions. A
        /// cloud backend saves each session's disk instead.
        container_persistent: bool = true,
        /// The container's image. Podman takes a name that it cannot resolve from Docker Hub.
        docker_image: String = IMAGE.into(),
        /// Mounts the session's folder at `/workspace`, and starts there. It is refused if the
        /// folder contains a home.
        docker_mount_cwd_to_workspace: bool,
        /// Runs commands with your ids, and without `SETUID` and `SETGID`.
        docker_run_as_host_user: bool,
        /// Whether the container reaches the network.
        docker_network: bool = true,
        /// Volumes for `docker run`.
        docker_volumes: Vec<String>,
        /// Variables to pass from the session. They show in no command line, and not in `docker
        /// inspect`.
        docker_forward_env: Vec<String>,
        /// Variables to set, which are hidden in the same way.
        docker_env: BTreeMap<String, String>,
        /// More arguments for `docker run`.
        docker_extra_args: Vec<String>,
        /// Leaves the container for the next daemon at a restart or SIGTERM.
        docker_persist_across_processes: bool = true,
        /// The host. Your `~/.ssh/config` applies, but forwardings are off.
        ssh_host: Option<String>,
        /// The account on it.
        ssh_user: Option<String>,
        /// Its port.
        ssh_port: u32 = 22,
        /// The file of the private key.
        ssh_key: Option<String>,
        /// The instance's image.
        singularity_image: String = format!("docker://{IMAGE}"),
        /// The pods' image.
        kubernetes_image: String = IMAGE.into(),
        /// By default that of your kubeconfig.
        kubernetes_context: Option<String>,
        /// By default that of your kubeconfig.
        kubernetes_namespace: Option<String>,
        /// Labels that a pod's node must have.
        kubernetes_node_selector: BTreeMap<String, String>,
        /// Copies the session's folder to `/workspace` before each call, and changes back after it.
        /// `.git`, ignored files and files over 32 MiB are not copied, links go only in, and the
        /// whole may be 1 GiB. If a file changed on both sides, yours stays, the pod's becomes
        /// `NAME.conflict-XXXX`, and the model is told.
        kubernetes_sync_workspace: bool,
        /// The seconds that a pod may wait for a node and its image.
        kubernetes_start_timeout: u64 [1..] = 600,
        /// The cluster ends a pod after this long, even if no daemon comes back.
        kubernetes_deadline_seconds: u64 [1..] = 86_400,
        /// An image in a public registry, for `modal` and `managed_modal`.
        modal_image: String = IMAGE.into(),
        /// `direct` uses the SDK, and `managed` means `managed_modal`. `auto` is `managed` when
        /// `TOOL_GATEWAY_USER_TOKEN` is set.
        modal_mode: String = "auto".into(),
        /// A Python, 3.11 or later, that has Modal's SDK.
        modal_python: String = "python3".into(),
        /// The image, which Daytona pulls once for all of a profile's sessions.
        daytona_image: String = IMAGE.into(),
        /// An image in Vercel's registry; by default Vercel's own, with Ubuntu.
        vercel_image: Option<String>,
        /// A runtime such as `node24`, in place of an image. Vercel has deprecated them.
        vercel_runtime: Option<String>,
    }
}
