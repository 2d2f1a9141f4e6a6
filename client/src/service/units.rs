//! The names and the text of a profile's units, which are the package's templates filled in.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_home::{Home, socket, user_home};
use md5::{Digest, Md5};

use crate::environment::stable_path;

const HEADER: &str = "# Written by `hermes daemon install`";

const SERVICE: &str = include_str!("../../../packaging/systemd/hermesd@.service");
const SOCKET: &str = include_str!("../../../packaging/systemd/hermesd@.socket");

/// What the daemon takes from the shell that installs it, since the manager has never seen that.
const VARIABLES: &[&str] =
    &["PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_DIR", "SSL_CERT_FILE", "HERMES_LOG"];

/// `hermesd`, or `hermesd@PROFILE`. Profiles outside `~/.hermes` have a digest of their root too.
pub fn name(home: &Home) -> String {
    let (path, mut name) = (resolved(home.own_root().path()), String::from("hermesd"));
    if !user_home().is_ok_and(|user| path == resolved(&user.join(".hermes"))) {
        let digest = format!("{:x}", Md5::digest(path.as_os_str().as_bytes()));
        name = format!("{name}-{}", &digest[..8]);
    }
    if home.is_named() { format!("{name}@{}", home.name()) } else { name }
}

/// Resolves symlinks, with the same result before and after the folder is created.
pub fn resolved(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Ok(real), _) => real,
        (_, Some((parent, name))) => resolved(parent).join(name),
        _ => path.to_owned(),
    }
}

/// The home that a unit serves, if we wrote it.
pub fn home_of(unit: &Path) -> Option<Home> {
    let text = std::fs::read_to_string(unit).ok().filter(|text| text.starts_with(HEADER))?;
    let folder = text.lines().find_map(|line| line.strip_prefix("ConditionPathIsDirectory="))?;
    Some(Home::at(PathBuf::from_iter(Path::new(&folder.replace("%%", "%")).components())))
}

/// systemd cannot listen in a home too deep for a socket address, and at each reload it loses a socket
/// whose path it has to escape. The daemon then listens by itself.
pub fn has_socket(home: &Home) -> bool {
    let path = socket::file(home);
    let (path, is_plain) = (path.as_os_str().as_bytes(), |byte| !br#"'"\"#.contains(byte));
    path.len() <= socket::MAX_ADDRESS && path.is_ascii() && path.iter().all(is_plain)
}

/// The name and the text of each file.
pub fn render(home: &Home, name: &str, program: &Path) -> Result<Vec<(String, String)>> {
    let (program, folder) = (text_of(&stable_path("hermesd", program))?, text_of(home.path())?);
    let mut start = format!("ExecStart={} --service --home {}", command(&program), word(&folder));
    for variable in VARIABLES {
        if let Ok(value) = std::env::var(variable) {
            start += &format!("\nEnvironment={}", quoted(&format!("{variable}={value}")));
        }
    }
    let fill = |line: &str| {
        Some(
            match line.split_once("%h/.hermes/profiles/%i") {
                _ if line.starts_with("ExecStart=") => start.clone(),
                _ if line.ends_with(".socket") && !has_socket(home) => return None,
                Some((before, after)) => format!("{before}{}{after}", folder.replace('%', "%%")),
                None => line.replace("hermesd@%i", name).replace("%i", home.name()),
            } + "\n",
        )
    };
    let unit = |ending: &str, template: &str| {
        let file = format!("{name}.{ending}");
        let text = String::from_iter(template.lines().filter_map(fill));
        let header = format!("{HEADER}. To change it: systemctl --user edit {file}");
        (file, format!("{header}\n{text}"))
    };
    let socket = has_socket(home).then(|| unit("socket", SOCKET));
    Ok(socket.into_iter().chain([unit("service", SERVICE)]).collect())
}

fn text_of(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.map(Into::into).with_context(|| format!("a systemd unit cannot name the path {path:?}"))
}

/// systemd allows quotes, `\` and `$` in an argument but not in a program's name, so such a program
/// is run through `env`.
fn command(program: &str) -> String {
    let is_odd = program.contains(['\'', '"', '\\', '$']);
    format!("{}{}", if is_odd { "/usr/bin/env " } else { "" }, word(program))
}

fn word(text: &str) -> String {
    quoted(&text.replace('$', "$$"))
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '%' => "%%".to_owned(),
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}
