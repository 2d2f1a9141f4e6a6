//! A profile with the server of `scripted.py`, which it calls `s`.

use crate::support::*;

pub const GO: &str = "mcp__s__go";

/// How the server is reached.
#[derive(Clone, Copy, Debug)]
pub enum Wire {
    Stdio,
    Json,
    Events,
}

pub struct Served {
    _process: Option<Running>,
    pub hermes: Hermes,
}

pub fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

pub fn hello(capabilities: Value, instructions: Option<&str>) -> Value {
    json!({
        "protocolVersion": "2025-11-25", "capabilities": capabilities,
        "serverInfo": {"name": "s", "version": "1"}, "instructions": instructions,
    })
}

impl Served {
    /// `answers` add to those of a server with one tool, or replace them.
    pub fn new(wire: Wire, answers: Value) -> Self {
        let hermes = Hermes::new(scripted_calls);
        let (program, file) = (hermes.scratch("scripted.py"), hermes.scratch("server.json"));
        hermes.write(&program, include_str!("scripted.py"));
        let usual = json!({
            "initialize": hello(json!({"tools": {}}), None), "ping": {},
            "tools": [tool("go")], "session": "first",
        });
        hermes.write(&file, usual.to_string());
        let mut served = Self { _process: None, hermes };
        served.change(answers);
        let entry = match wire {
            Wire::Stdio => json!({"command": "python3", "args": [program, file]}),
            Wire::Json | Wire::Events => {
                let words = [program.display().to_string(), file.display().to_string()];
                let form = format!("{wire:?}").to_lowercase();
                let process =
                    served.hermes.program("python3").args([&words[0], &words[1], &form]).start();
                process.wait_for("listens");
                let port = process.printed().split(' ').next().unwrap().to_owned();
                served._process = Some(process);
                json!({"url": format!("http://127.0.0.1:{port}/mcp")})
            }
        };
        served.hermes.configure(&format!("mcp_servers:\n  s: {entry}"));
        // However loaded the machine, the tools are known before an agent needs them.
        served.hermes.run(&["mcp", "test", "s"]).ok();
        served
    }

    pub fn change(&self, answers: Value) {
        let (file, next) = (self.hermes.scratch("server.json"), self.hermes.scratch("next.json"));
        let mut all: Value = serde_json::from_str(&self.hermes.read(&file)).unwrap();
        all.as_object_mut().unwrap().extend(answers.as_object().unwrap().clone());
        self.hermes.write(&next, all.to_string());
        std::fs::rename(next, file).unwrap();
    }

    /// How many calls of tools the server has carried out.
    pub fn calls(&self) -> usize {
        self.hermes.read(self.hermes.scratch("server.calls")).lines().count()
    }

    /// A pipe for a call's `until`. Writing to it lets the call end.
    pub fn gate(&self) -> std::path::PathBuf {
        let path = self.hermes.scratch("gate");
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        path
    }
}
