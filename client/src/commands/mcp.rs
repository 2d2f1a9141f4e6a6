//! `hermes mcp`

use anyhow::{Context, Result, ensure};
use hermes_home::Home;
use hermes_home::config::{self, McpServer, Settings, dotenv, edit};
use hermes_home::sensitivity::{CONFIG_SECRET_PREFIX, Sensitivity, sensitivity};
use hermes_home::trust::{self, TrustStore};
use hermes_proto::env::Env;
use hermes_proto::methods::TestMcp;
use hermes_proto::text::one_line;
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::hint::hint;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the servers of this profile and of the project here
    #[command(alias = "ls")]
    List,
    /// Add a server to config.yaml; its secrets go to .env
    Add(Add),
    /// Take a server out of config.yaml
    #[command(alias = "rm")]
    Remove { name: String },
    /// Start a server and list its tools
    Test { name: String },
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    hermes mcp add files -- npx -y @modelcontextprotocol/server-filesystem /srv/docs\n  \
    hermes mcp add issues --url https://example.com/mcp --header \"Authorization: Bearer TOKEN\"")]
#[command(group = clap::ArgGroup::new("server").required(true).args(["url", "command", "line"]))]
struct Add {
    name: String,
    /// The address of a streamable HTTP server
    #[arg(long)]
    url: Option<String>,
    /// A header to send it
    #[arg(long, value_name = "NAME: VALUE", conflicts_with_all = ["command", "line"])]
    header: Vec<String>,
    /// The program of a stdio server
    #[arg(long)]
    command: Option<String>,
    /// Variables to give it
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., conflicts_with = "url")]
    env: Vec<String>,
    /// Its arguments: all the rest of the line
    #[arg(long, num_args = 0.., allow_hyphen_values = true, conflicts_with_all = ["url", "line"])]
    args: Vec<String>,
    /// The program and its arguments, in the place of --command and --args
    #[arg(last = true, value_name = "COMMAND")]
    line: Vec<String>,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    match args.action.unwrap_or(Action::List) {
        Action::List => list(app),
        Action::Add(server) => add(server, app),
        Action::Remove { name } => remove(&name, app),
        Action::Test { name } => super::block_on(test(name, app)),
    }
}

fn list(app: &App) -> Result<()> {
    let home = app.home()?;
    let Settings { config, env } = Settings::load(&home, &Env::of_this_process())?;
    // `${TOKEN}` in an argument or a URL has been replaced by its value.
    let variables =
        env.iter().filter(|(name, value)| sensitivity(name, value) != Sensitivity::Plain);
    let mut secrets = config.inline_keys();
    secrets.extend(variables.map(|(_, value)| value.as_str()));
    let describe = |(name, server): (&String, &McpServer)| {
        let words = match &server.url {
            Some(url) => Vec::from_iter(url.split('?').next()),
            None => server.command.iter().chain(&server.args).map(String::as_str).collect(),
        };
        let hide = |text: String, secret: &&str| text.replace(secret, "[redacted]");
        let target = secrets.iter().filter(|it| it.len() >= 8).fold(words.join(" "), hide);
        let transport = if server.url.is_some() { "http" } else { "stdio" };
        json!({"name": name, "transport": transport, "enabled": server.enabled, "target": target})
    };
    let mut servers = Vec::from_iter(config.mcp_servers.iter().map(describe));
    if let Ok(cwd) = std::env::current_dir() {
        let store = TrustStore::load(&home, &trust::project_root(&cwd));
        for server in hermes_home::project_servers::discover(&home, &config, &cwd).servers {
            let mut fields = describe((&server.name, &server.settings(&Env::default())));
            fields["enabled"] = store.covers(&server.item).into();
            fields["file"] = server.file.to_string_lossy().into();
            servers.push(fields);
        }
    }
    app.print(&json!({ "servers": servers }), |_| {
        if servers.is_empty() {
            note!("No MCP servers. `{}` adds one.", hint(&home, "mcp add NAME -- COMMAND"));
            return;
        }
        let row = |server: &Value| {
            let text = |field| one_line(server[field].as_str().unwrap_or_default(), 100);
            let off = if server["file"].is_string() { "not trusted" } else { "no" };
            let enabled = if server["enabled"] == true { "yes" } else { off };
            [text("name"), text("transport"), enabled.into(), text("target")]
        };
        output::table(["NAME", "TRANSPORT", "ENABLED", "TARGET"], servers.iter().map(row));
    })
}

fn add(server: Add, app: &App) -> Result<()> {
    let (home, name) = (app.home()?, &server.name);
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    ensure!(
        (1..=40).contains(&name.len()) && name.chars().all(fits),
        "a server's name is up to 40 letters, digits, `-` and `_`"
    );
    let key = format!("mcp_servers.{name}");
    ensure!(
        config::document(&home)?.find(&key).is_none(),
        "there is a server `{name}` already; `{}` takes it out",
        hint(&home, format!("mcp remove {name}"))
    );
    let mut secrets = ExtractedSecrets { server: name, kept: Vec::new() };
    let mut entry = Map::new();
    if let Some(url) = &server.url {
        let is_url = ["http://", "https://", "${"].iter().any(|start| url.starts_with(start));
        ensure!(is_url, "--url takes an address such as https://example.com/mcp");
        entry.insert("url".into(), secrets.hide("url", url));
    }
    let mut words = server.command.iter().chain(&server.args).chain(&server.line);
    if let Some(program) = words.next() {
        // The path is made absolute, since the server does not start in this folder.
        let is_relative = program.contains('/') && !program.starts_with(['/', '~', '$']);
        let program = if is_relative { std::path::absolute(program)? } else { program.into() };
        entry.insert("command".into(), program.to_string_lossy().into());
        let args = words.zip(1..).map(|(word, number)| secrets.hide(&format!("arg{number}"), word));
        entry.insert("args".into(), args.collect());
    }
    for (field, given, separator, form) in [
        ("env", &server.env, '=', "--env takes NAME=VALUE"),
        ("headers", &server.header, ':', "--header takes \"NAME: VALUE\""),
    ] {
        for pair in given {
            let pair = pair.split_once(separator).filter(|(name, _)| !name.trim().is_empty());
            let (name, value) = pair.context(form)?;
            entry.entry(field).or_insert(json!({}))[name.trim()] =
                secrets.hide(name.trim(), value.trim());
        }
    }
    secrets.kept.iter().try_for_each(|(name, value)| edit::set_variable(&home, name, value))?;
    edit::set(&home, &key, &entry.into())?;
    app.print(&json!({ "added": name }), |_| {
        outln!("Added {name}; new sessions get its tools.");
        note!("`{}` tries it.", hint(&home, format!("mcp test {name}")));
    })
}

/// The values that go to `.env`, by their variables.
struct ExtractedSecrets<'a> {
    server: &'a str,
    kept: Vec<(String, String)>,
}

impl ExtractedSecrets<'_> {
    /// What `config.yaml` is to hold for this value.
    fn hide(&mut self, name: &str, value: &str) -> Value {
        if value.contains("${") || !config::is_secret(name, value) {
            return value.into();
        }
        let variable = format!("{CONFIG_SECRET_PREFIX}MCP_{}_{name}", self.server).to_uppercase();
        let variable = variable.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let reference = format!("${{{variable}}}");
        self.kept.push((variable, value.to_owned()));
        reference.into()
    }
}

fn remove(name: &str, app: &App) -> Result<()> {
    let home = app.home()?;
    ensure!(
        !name.contains('.') && edit::unset(&home, &format!("mcp_servers.{name}"))?,
        "there is no MCP server `{name}`; `{}` shows them",
        hint(&home, "mcp list")
    );
    forget_unused_secrets(&home)?;
    app.print(&json!({ "removed": name }), |_| outln!("Removed {name}."))
}

fn forget_unused_secrets(home: &Home) -> Result<()> {
    let config = config::file::read(&home.config())?.text;
    for variable in dotenv::load(home, &Env::default())?.keys() {
        let ours =
            variable.strip_prefix(CONFIG_SECRET_PREFIX).is_some_and(|it| it.starts_with("MCP_"));
        if ours && !config.contains(&format!("${{{variable}}}")) {
            edit::unset_variable(home, variable)?;
        }
    }
    Ok(())
}

async fn test(name: String, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let tested = daemon
        .call(TestMcp { name, env: Some(daemon.env()), cwd: std::env::current_dir().ok() })
        .await?;
    app.print(&tested, |tested| {
        let rows = tested.tools.iter().map(|it| [it.name.clone(), one_line(&it.description, 72)]);
        output::table(["TOOL", "DESCRIPTION"], rows);
        tested.prompts.iter().for_each(|prompt| outln!("Prompt: {prompt}"));
        tested.warnings.iter().for_each(|warning| note!("warning: {warning}"));
    })
}
