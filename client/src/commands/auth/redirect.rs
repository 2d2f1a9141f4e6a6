//! Getting the address that a sign-in ends at: from the browser itself, or pasted by the person.

use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hermes_sys::tasks;
use hyper::{StatusCode, Uri};
use nix::poll::{PollFd, PollFlags, poll};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::http_server::{self, Handler};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How long the browser gets to take its page.
const PAGE_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon the reader of pastes notices that the browser has answered.
const POLL_MILLIS: u8 = 50;
const MAX_PASTE_BYTES: usize = 64 << 10;

/// An address, and the way to tell a browser that brought it whether it was good.
type Arrival = (String, Option<oneshot::Sender<bool>>);

/// The port that the browser is sent back to.
pub struct RedirectListener(TcpListener);

/// The address that a sign-in has ended at.
pub struct Redirect {
    pub url: String,
    browser: Option<oneshot::Sender<bool>>,
    server: JoinHandle<()>,
    listening: DropGuard,
}

impl RedirectListener {
    pub async fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        Ok(Self(listener.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?))
    }

    pub fn port(&self) -> Result<u16> {
        Ok(self.0.local_addr()?.port())
    }

    pub async fn receive(self) -> Result<Redirect> {
        let (arrivals, mut arrived) = mpsc::unbounded_channel::<Arrival>();
        let (port, pastes, over) = (self.port()?, arrivals.clone(), CancellationToken::new());
        let handler: Handler = Arc::new(move |request| {
            let page = page(port, request.uri().clone(), arrivals.clone());
            Box::pin(async move {
                let (status, text) = page.await;
                http_server::response(status, "text/plain; charset=utf-8", text.into())
            })
        });
        let server = tasks::spawn(http_server::serve(self.0, handler, over.clone()));
        let listening = over.drop_guard();
        let reader = tasks::spawn_blocking(move || read_paste(&pastes));
        let arrival = tokio::time::timeout(TIMEOUT, arrived.recv()).await;
        // `setup` asks its next question on the same input.
        drop(arrived);
        reader.await?;
        let Ok(Some((url, browser))) = arrival else {
            bail!("nobody signed in within {} minutes. Nothing was saved", TIMEOUT.as_secs() / 60);
        };
        Ok(Redirect { url, browser, server, listening })
    }
}

impl Redirect {
    /// Shows the browser how the sign-in ended, and closes the port.
    pub async fn answer(self, succeeded: bool) {
        let _ = self.browser.map(|browser| browser.send(succeeded));
        drop(self.listening);
        let _ = tokio::time::timeout(PAGE_TIMEOUT, self.server).await;
    }
}

/// The page repeats nothing of the request.
async fn page(
    port: u16,
    uri: Uri,
    arrivals: mpsc::UnboundedSender<Arrival>,
) -> (StatusCode, &'static str) {
    let url = format!("http://127.0.0.1:{port}{}?{}", uri.path(), uri.query().unwrap_or_default());
    if !is_answer(&url) {
        return (StatusCode::NOT_FOUND, "Hermes is waiting for a sign-in.\n");
    }
    let (browser, outcome) = oneshot::channel();
    let _ = arrivals.send((url, Some(browser)));
    match outcome.await {
        Ok(true) => (StatusCode::OK, "Hermes is signed in. You can close this page.\n"),
        _ => (StatusCode::BAD_REQUEST, "Hermes is not signed in. Your terminal says why.\n"),
    }
}

fn is_answer(url: &str) -> bool {
    url.split(['?', '&']).skip(1).any(|it| it.starts_with("code=") || it.starts_with("error="))
}

/// Reads lines until one is an answer, the input ends or nobody listens. It takes a byte at a time,
/// so that it leaves what follows unread.
fn read_paste(arrivals: &mpsc::UnboundedSender<Arrival>) {
    let (input, mut line) = (std::io::stdin(), Vec::new());
    while !arrivals.is_closed() {
        if poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], POLL_MILLIS) == Ok(0) {
            continue;
        }
        let mut byte = [0];
        let has_ended = nix::unistd::read(input.as_fd(), &mut byte) != Ok(1);
        if !has_ended && byte != *b"\n" && line.len() < MAX_PASTE_BYTES {
            line.extend(byte);
            continue;
        }
        let text = String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned();
        let text = text.trim().trim_matches(['"', '\'', '<', '>', '\u{feff}']);
        if is_answer(text) {
            // A browser may leave the scheme out of an address that did not load.
            let scheme = if text.starts_with("http") { "" } else { "http://" };
            let _ = arrivals.send((format!("{scheme}{text}"), None));
            return;
        }
        if !text.is_empty() {
            note!(
                "That is not it. The address starts with http://127.0.0.1 and has `code=` in it."
            );
        }
        if has_ended {
            return;
        }
    }
}

/// Opens the address with `$BROWSER`, or else on the desktop, if there is one here.
pub fn open_browser(url: &str) {
    let set = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let has_desktop =
        set("DISPLAY").or(set("WAYLAND_DISPLAY")).is_some() && set("SSH_CONNECTION").is_none();
    let Some(browser) = set("BROWSER").or(has_desktop.then(|| "xdg-open".into())) else { return };
    let script = format!("{} \"$1\"", browser.replace("%s", ""));
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script, "sh", url]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // The address has been printed, so a failure costs nothing.
    std::thread::spawn(move || command.status());
}
