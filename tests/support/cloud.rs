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

pub use self::http::{Answer, Ask};
use super::wait::Watched;
use super::{Hermes, Value, json, send_signal};

/// The one key that every fake accepts.
pub const CLOUD_KEY: &str = "cloud-key-5f0c2a7e91";

type Routes = fn(&Cloud, &Ask) -> Answer;
type Mishap = Box<dyn FnMut(&Ask, &dyn Fn() -> Answer) -> Answer + Send>;

/// A clone is the same service.
#[derive(Clone)]
pub struct Cloud {
    pub url: String,
    pub yard: Yard,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    asked: Vec<Arc<Ask>>,
    /// Whatever a fake keeps, by any name.
    records: HashMap<String, Value>,
    jobs: HashMap<String, Job>,
    mishaps: Vec<(&'static str, Mishap)>,
}

impl Cloud {
    pub fn start(hermes: &Hermes, routes: Routes) -> Self {
        let (url, listener) = http::listen();
        let cloud = Self { url, yard: Yard::new(hermes), state: Watched::default() };
        let served = cloud.clone();
        http::serve(listener, move |ask| {
            let ask = Arc::new(ask);
            let mishap = {
                let mut state = served.state.get();
                state.asked.push(ask.clone());
                let found = state.mishaps.iter().position(|(route, _)| ask.is(route));
                found.map(|index| state.mishaps.remove(index).1)
            };
            let usual = || routes(&served, &ask);
            mishap.map_or_else(usual, |mut mishap| mishap(&ask, &usual))
        });
        cloud
    }

    /// Lets the test answer the next request of a route (see [`Ask::is`]), given the usual way to.
    pub fn once(
        &self,
        route: &'static str,
        mishap: impl FnMut(&Ask, &dyn Fn() -> Answer) -> Answer + Send + 'static,
    ) {
        self.state.get().mishaps.push((route, Box::new(mishap)));
    }

    pub fn asked(&self, route: &str) -> Vec<Arc<Ask>> {
        self.state.get().asked.iter().filter(|ask| ask.is(route)).cloned().collect()
    }

    /// Null if there is none.
    fn record(&self, name: &str) -> Value {
        self.state.get().records.get(name).cloned().unwrap_or_default()
    }

    fn keep(&self, name: &str, record: Value) {
        self.state.get().records.insert(name.into(), record);
    }

    fn job(&self, id: &str) -> Option<Job> {
        self.state.get().jobs.get(id).cloned()
    }

    /// `argv` is a list of strings, and `env` a map of them or null.
    fn run(&self, sandbox: &str, id: &str, argv: &[Value], env: &Value, input: &str) -> Job {
        let home = self.yard.running(sandbox);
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
        let job = Job { pid: child.id(), progress: Watched::default() };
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
struct Job {
    pid: u32,
    progress: Watched<Progress>,
}

#[derive(Default)]
struct Progress {
    frames: Vec<String>,
    code: Option<i32>,
}

impl Job {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.get()
    }

    /// Its output from this frame on, with each frame's number, until it has exited.
    fn frames(&self, first: usize) -> impl Iterator<Item = (usize, String)> + Send + use<> {
        let progress = self.progress.clone();
        (first..).map_while(move |number| {
            let found = |progress: &Progress| match progress.frames.get(number) {
                Some(frame) => Some(Some((number, frame.clone()))),
                None => progress.code.map(|_| None),
            };
            progress.wait_at_most(super::deadline(), found).flatten()
        })
    }
}

/// Where a fake's sandboxes stand.
#[derive(Clone)]
pub struct Yard(pub PathBuf);

impl Yard {
    pub fn new(hermes: &Hermes) -> Self {
        let yard = Self(hermes.scratch("cloud"));
        fs::create_dir_all(yard.running("")).unwrap();
        fs::create_dir_all(yard.saved("")).unwrap();
        yard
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

    /// With the files saved under `from`, if there are any.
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
pub fn refuse(status: u16, message: &str) -> Answer {
    let error = json!({"code": "refused", "message": message});
    Answer::Json(status, json!({"code": "REFUSED", "message": message, "error": error}))
}

/// It repeats a wrong key, as some services do.
fn check_key(ask: &Ask, key: &str) -> Option<Answer> {
    let given = ask.header("authorization");
    (given != format!("Bearer {key}")).then(|| refuse(401, &format!("{given} is not valid")))
}
