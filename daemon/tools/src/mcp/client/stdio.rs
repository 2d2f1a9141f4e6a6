//! A server that is a program on this machine: its environment, its process and its pipes.

use std::io::{self, Cursor};
use std::path::Path;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use hermes_backend::{HelperLauncher, HelperProcess};
use hermes_home::config::McpServer;
use hermes_proto::env::Env;
use rmcp::service::RoleClient;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio_util::io::StreamReader;

use super::{MAX_MESSAGE_BYTES, repair};

/// The variables that a server inherits, besides `LC_*`, `XDG_*` and those of the network.
const SAFE_VARIABLES: &[&str] =
    &["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

/// The proxy and certificate variables, which programs read in either case.
const NETWORK_VARIABLES: &[&str] = &[
    "ALL_PROXY",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_ENV_PROXY",
    "NODE_USE_SYSTEM_CA",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "UV_NATIVE_TLS",
];

pub fn start(
    command: &str,
    settings: &McpServer,
    env: &Env,
    helpers: &HelperLauncher,
) -> Result<(HelperProcess, impl Transport<RoleClient> + use<>)> {
    let env = environment(settings, env);
    let home = Path::new(env.value("HOME").unwrap_or("/"));
    let expand = |path: &str| hermes_home::expand_tilde(path, Some(home));
    let cwd = home.join(expand(settings.cwd.as_deref().unwrap_or_default()));
    let (process, output, input) = helpers.start(&expand(command), &settings.args, &env, &cwd)?;
    let pipes = AsyncRwTransport::<RoleClient, _, _>::new(repaired(output), input);
    Ok((process, pipes.with_max_line_length(MAX_MESSAGE_BYTES)))
}

fn environment(settings: &McpServer, session: &Env) -> Env {
    let mut env = session.clone();
    env.retain(|name, _| {
        SAFE_VARIABLES.contains(&name.as_str())
            || NETWORK_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name))
            || name.starts_with("LC_")
            || name.starts_with("XDG_")
    });
    // Only Node.js has a variable that adds to the system's certificates, as ours does.
    if let Some(bundle) = session.value("HERMES_CA_BUNDLE") {
        let bundle = hermes_home::expand_tilde(bundle, session.value("HOME").map(Path::new));
        let bundle = Path::new(session.value("PWD").unwrap_or("/")).join(bundle);
        env.entry("NODE_EXTRA_CA_CERTS".into()).or_insert(bundle.to_string_lossy().into());
    }
    env.extend(settings.env.clone());
    env
}

/// A line past the limit goes on as it is, in pieces, so that rmcp fails the request that it answers.
fn repaired(output: Receiver) -> impl AsyncRead + Send + Unpin {
    let start = (BufReader::new(output), true);
    let lines = stream::try_unfold(start, |(mut output, starts_line)| async move {
        let mut line = Vec::new();
        (&mut output).take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        let Some(ends_line) = line.last().map(|last| *last == b'\n') else {
            return io::Result::Ok(None);
        };
        if starts_line && ends_line {
            line =
                repair::message(&line).map(|text| (text + "\n").into_bytes()).unwrap_or_default();
        }
        Ok(Some((Cursor::new(line), (output, ends_line))))
    });
    StreamReader::new(lines.boxed())
}
