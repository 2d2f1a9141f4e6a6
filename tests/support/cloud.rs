//! Fakes of the services that rent out sandboxes, on loopback.
//!
//! A running sandbox is a folder in `running/` that serves as `HOME`, and a saved one is a folder in
//! `saved/`. As with the real thing, a command outlives the connection that started it.

pub mod daytona;
pub mod gateway;
mod http;
pub mod vercel;

use std::collections::HashMap;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, MutexGuard};

use nix::sys::signal::Signal;

pub use self::http::{HttpRequest, HttpResponse, listen, serve};
use super::wait::Watched;
use super::{Hermes, Value, json, send_signal};

/// The one key that every fake accepts.
pub const CLOUD_KEY: &str = "cloud-key-5f0c2a7e91";

type Routes = fn(&Cloud, &HttpRequest) -> HttpResponse;
type Interceptor = Box<dyn FnMut(&HttpRequest, &dyn Fn() -> HttpResponse) -> HttpResponse + Send>;

/// A fake sandbox service. Clones share its state.
#[derive(Clone)]
pub struct Cloud {
    pub url: String,
    pub store: SandboxStore,
    state: Watched<CloudState>,
}

#[derive(Default)]
struct CloudState {
    requests: Vec<Arc<HttpRequest>>,
    /// Each fake stores its own records here, under names of its choice.
    records: HashMap<String, Value>,
    jobs: HashMap<String, CloudCommand>,
    interceptors: Vec<(&'static str, Interceptor)>,
}

impl Cloud {
    pub fn start(hermes: &Hermes, routes: Routes) -> Self {
        let (url, listener) = http::listen();
        let cloud = Self { url, store: SandboxStore::new(hermes), state: Watched::default() };
        let served = cloud.clone();
        http::serve(listener, move |request| {
            let request = Arc::new(request);
            let interceptor = {
                let mut state = served.state.get();
                state.requests.push(request.clone());
                let found = state.interceptors.iter().position(|(route, _)| request.is(route));
                found.map(|index| state.interceptors.remove(index).1)
            };
            let usual = || routes(&served, &request);
            interceptor.map_or_else(usual, |mut interceptor| interceptor(&request, &usual))
        });
        cloud
    }

    /// Lets the test answer the next request of a route (see [`HttpRequest::is`]), and passes it
    /// the normal handler.
    pub fn once(
        &self,
        route: &'static str,
        interceptor: impl FnMut(&HttpRequest, &dyn Fn() -> HttpResponse) -> HttpResponse
        + Send
        + 'static,
    ) {
        self.state.get().interceptors.push((route, Box::new(interceptor)));
    }

    pub fn requests(&self, route: &str) -> Vec<Arc<HttpRequest>> {
        self.state.get().requests.iter().filter(|request| request.is(route)).cloned().collect()
    }

    /// Returns null if there is no such record.
    fn record(&self, name: &str) -> Value {
        self.state.get().records.get(name).cloned().unwrap_or_default()
    }

    fn keep(&self, name: &str, record: Value) {
        self.state.get().records.insert(name.into(), record);
    }

    fn job(&self, id: &str) -> Option<CloudCommand> {
        self.state.get().jobs.get(id).cloned()
    }

    /// `argv` is a list of strings, and `env` a map of them or null.
    fn run(
        &self,
        sandbox: &str,
        id: &str,
        argv: &[Value],
        env: &Value,
        input: &str,
    ) -> CloudCommand {
        let home = self.store.running(sandbox);
        let env = env.as_object().into_iter().flatten();
        let mut child = Command::new(argv[0].as_str().unwrap())
            .args(argv[1..].iter().map(|word| word.as_str().unwrap()))
            .env_clear()
            .envs([("PATH", "/usr/bin:/bin"), ("HOME", home.to_str().unwrap())])
            .envs(env.map(|(name, value)| (name, value.as_str().unwrap())))
            .process_group(0)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let job = CloudCommand { pid: child.id(), progress: Watched::default() };
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
        std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        let progress = job.progress.clone();
        std::thread::spawn(move || {
            let (mut stdout, mut buffer) = (child.stdout.take().unwrap(), vec![0; 65_536]);
            let mut unread = Vec::new();
            while let Ok(length @ 1..) = stdout.read(&mut buffer) {
                unread.extend(&buffer[..length]);
                let cut = str::from_utf8(&unread).err().filter(|cut| cut.error_len().is_none());
                let rest = unread.split_off(cut.map_or(unread.len(), |cut| cut.valid_up_to()));
                let frame = String::from_utf8_lossy(&unread).into_owned();
                progress.change(|progress| progress.frames.push(frame));
                unread = rest;
            }
            let status = child.wait().unwrap();
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            progress.change(|progress| progress.code = code);
        });
        self.state.get().jobs.insert(id.into(), job.clone());
        job
    }
}

#[derive(Clone)]
struct CloudCommand {
    pid: u32,
    progress: Watched<CommandOutput>,
}

#[derive(Default)]
struct CommandOutput {
    frames: Vec<String>,
    code: Option<i32>,
}

impl CloudCommand {
    fn progress(&self) -> MutexGuard<'_, CommandOutput> {
        self.progress.get()
    }

    /// Its output from this frame on, with each frame's number, until it has exited.
    fn frames(&self, first: usize) -> impl Iterator<Item = (usize, String)> + Send + use<> {
        let progress = self.progress.clone();
        (first..).map_while(move |number| {
            let found = |progress: &CommandOutput| match progress.frames.get(number) {
                Some(frame) => Some(Some((number, frame.clone()))),
                None => progress.code.map(|_| None),
            };
            progress.wait_at_most(super::deadline(), found).flatten()
        })
    }
}

/// The folder that holds a fake's sandboxes.
#[derive(Clone)]
pub struct SandboxStore(pub PathBuf);

impl SandboxStore {
    pub fn new(hermes: &Hermes) -> Self {
        let store = Self(hermes.scratch("cloud"));
        fs::create_dir_all(store.running("")).unwrap();
        fs::create_dir_all(store.saved("")).unwrap();
        store
    }

    pub fn running(&self, id: &str) -> PathBuf {
        self.0.join("running").join(id)
    }

    pub fn saved(&self, id: &str) -> PathBuf {
        self.0.join("saved").join(id)
    }

    /// The ids in `running` or `saved`.
    pub fn list(&self, part: &str) -> Vec<String> {
        let folders = fs::read_dir(self.0.join(part)).unwrap().flatten();
        folders.map(|folder| folder.file_name().into_string().unwrap()).collect()
    }

    /// Starts a sandbox, with the files saved under `from` if there are any.
    fn boot(&self, id: &str, from: &str) {
        let _ = fs::rename(self.saved(from), self.running(id));
        fs::create_dir_all(self.running(id)).unwrap();
    }

    pub fn halt(&self, id: &str, save_as: Option<&str>) {
        let _ = match save_as {
            Some(name) => fs::rename(self.running(id), self.saved(name)),
            None => fs::remove_dir_all(self.running(id)),
        };
        let inside = format!("HOME={}\0", self.running(id).display());
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let env = fs::read(process.path().join("environ")).unwrap_or_default();
            if let Ok(pid) = process.file_name().to_string_lossy().parse()
                && String::from_utf8_lossy(&env).contains(&inside)
            {
                send_signal(pid, Signal::SIGKILL);
            }
        }
    }

    fn delete(&self, id: &str) {
        self.halt(id, None);
        let _ = fs::remove_dir_all(self.saved(id));
    }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:016x}", fastrand::u64(..))
}

/// An error in the forms of all three services at once.
pub fn refuse(status: u16, message: &str) -> HttpResponse {
    let error = json!({"code": "refused", "message": message});
    HttpResponse::Json(status, json!({"code": "REFUSED", "message": message, "error": error}))
}

/// The refusal repeats a wrong key, as some services do.
fn check_key(request: &HttpRequest, key: &str) -> Option<HttpResponse> {
    let given = request.header("authorization");
    (given != format!("Bearer {key}")).then(|| refuse(401, &format!("{given} is not valid")))
}
