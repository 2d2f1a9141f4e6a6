//! What the guard knows of other programs: the system's, databases, clouds and Hermes itself.

use super::options::Options;
use super::rules::Rule;
use super::script::{Analyzer, Stream};
use super::word::{Word, is_one_of};
use super::wrappers::located;

const SHUTS_DOWN: &str = "it would shut the machine down";
const DATABASE_CLIENTS: &str =
    "clickhouse-client duckdb mariadb mongo mongosh mysql psql redis-cli sqlcmd sqlite3";

impl Analyzer<'_> {
    /// Returns what the program prints.
    pub fn program(&mut self, name: &str, arguments: &[Word], input: &Stream) -> Stream {
        self.note_files_read(name, arguments);
        match name {
            "echo" | "printf" => return printed_text(name, arguments),
            "which" => return located(arguments),
            "pgrep" | "pidof" | "ps" => return Stream::Pids,
            "cat" if arguments.iter().all(|word| word.text == "-") => return input.clone(),
            "cat" if arguments.iter().all(|word| word.source == Stream::Nothing) => {
                return Stream::Local;
            }
            "curl" | "wget" | "http" | "xh" => return self.download(name, arguments),
            "git" => self.git(arguments),
            "kill" => self.kill(arguments),
            _ if is_one_of(DATABASE_CLIENTS, name) => {
                let typed = if let Stream::Text(text) = input { text.as_str() } else { "" };
                if arguments.iter().map(|word| word.text.as_str()).chain([typed]).any(drops_data) {
                    self.flag(Rule::DropData);
                }
            }
            _ => {
                let options = Options::read(arguments, valued_options(name));
                if let Some(cause) = refusal(name, &options) {
                    self.refuse(cause);
                } else if let Some(rule) = rule(name, arguments, &options) {
                    self.flag(rule);
                }
                if deletes(name) && options.operands.iter().any(|file| is_listed(file, input)) {
                    self.flag(Rule::BulkDelete);
                }
                self.file_program(name, arguments);
            }
        }
        Stream::Unknown
    }

    fn download(&mut self, name: &str, arguments: &[Word]) -> Stream {
        let output = if name == "wget" { "-O --output-document" } else { "-o --output" };
        let options = Options::read(arguments, output);
        let file = options.value(output).filter(|file| *file != "-");
        self.writes_path(file.unwrap_or_default());
        let named_by_url = file.is_none() && (name == "wget" || options.has("-O --remote-name"));
        let urls = options.operands.iter().filter(|_| named_by_url).map(|url| url.text.as_str());
        let names = urls.chain(file).filter_map(|path| path.rsplit('/').next());
        self.downloads.extend(names.map(str::to_owned));
        Stream::Download
    }

    fn kill(&mut self, arguments: &[Word]) {
        // As the first argument, `-1` names a signal; later it names every process.
        let probes = arguments.first().is_some_and(|first| is_one_of("-0 -l -L", &first.text));
        if !probes && arguments.iter().skip(1).any(|word| word.text == "-1") {
            self.refuse("it would kill every process of the user");
        } else if !probes && arguments.iter().any(|word| word.source == Stream::Pids) {
            self.flag(Rule::KillByName);
        }
    }
}

/// Whether a search names the file, as in `rm $(find …)` or `find … | while read f; do rm "$f"`.
fn is_listed(file: &Word, input: &Stream) -> bool {
    let command = file.text.strip_prefix("$(").or(file.text.strip_prefix('`'));
    match command.and_then(|command| command.split([' ', ')', '`']).next()) {
        Some(program) => is_one_of("fd fdfind find git grep ls rg", program),
        None => file.known_from > 0 && *input == Stream::Unknown,
    }
}

pub fn deletes(program: &str) -> bool {
    is_one_of("rm unlink shred", program)
}

/// The options whose value could be taken for the program's action.
pub fn valued_options(name: &str) -> &'static str {
    match name {
        "apt" | "apt-get" => "-o -t -c",
        "aws" => "--profile --region --endpoint-url --output --query",
        "docker" | "podman" | "docker-compose" => {
            "-c -H -f -p --context --host --config --log-level --file --project-name --profile --env-file"
        }
        "hermes" => "-p --profile -m --model --provider -t --toolsets",
        "kubectl" | "oc" | "helm" => {
            "-n -s --namespace --context --kubeconfig --cluster --server --as"
        }
        "mount" => "-t --types",
        _ => "-p --profile --context --namespace",
    }
}

fn refusal(name: &str, options: &Options<'_>) -> Option<&'static str> {
    match name {
        "shutdown" | "reboot" | "halt" | "poweroff" => Some(SHUTS_DOWN),
        "init" | "telinit" if options.has_operand("0 6") => Some(SHUTS_DOWN),
        "systemctl" if is_one_of("poweroff reboot halt kexec", options.operand(0)) => {
            Some(SHUTS_DOWN)
        }
        _ if is_one_of("mkfs mke2fs", name) || name.starts_with("mkfs.") => {
            Some("it would format a file system")
        }
        _ => None,
    }
}

fn rule(name: &str, arguments: &[Word], options: &Options<'_>) -> Option<Rule> {
    let (first, second) = (options.operand(0), options.operand(1));
    let has_operand = |words| options.has_operand(words);
    let (rule, applies) = match name {
        "hermes" => return hermes(first, second).filter(|_| !options.has("-h --help")),
        "pkill" | "killall" | "killall5" => (Rule::KillByName, !options.has("-0 -l")),
        "fuser" => (Rule::KillByName, options.has("-k --kill")),
        "tmux" => (Rule::KillByName, first == "kill-server"),
        "systemctl" | "service" => {
            (Rule::StopService, has_operand("stop restart try-restart disable mask kill isolate"))
        }
        "crontab" => (Rule::StartupFile, !options.has("-l")),
        "fdisk" | "sfdisk" | "gdisk" | "sgdisk" | "parted" => {
            (Rule::Disk, !options.has("-l --list"))
        }
        "mount" => (Rule::Disk, !first.is_empty() || options.has("-a --all")),
        "umount" | "swapoff" | "wipefs" | "blkdiscard" | "mkswap" | "lvremove" | "vgremove"
        | "pvremove" | "cryptsetup" => (Rule::Disk, !arguments.is_empty()),
        "zfs" | "zpool" => (Rule::Disk, first == "destroy"),
        "useradd" | "userdel" | "usermod" | "groupdel" | "deluser" | "passwd" | "chpasswd"
        | "visudo" => (Rule::SystemChange, true),
        "iptables" | "ip6tables" => (Rule::SystemChange, !options.has("-L -S -C --list")),
        "ufw" | "nft" => (Rule::SystemChange, !is_one_of("status list", first)),
        "apt" | "apt-get" | "dnf" | "yum" => {
            (Rule::SystemChange, is_one_of("remove purge autoremove", first))
        }
        "apk" => (Rule::SystemChange, first == "del"),
        "dpkg" => (Rule::SystemChange, options.has("-r -P --remove --purge")),
        "pacman" => (Rule::SystemChange, options.has("-R --remove")),
        "dropdb" => (Rule::DropData, true),
        "mysqladmin" => (Rule::DropData, has_operand("drop")),
        "prisma" | "supabase" => {
            (Rule::DropData, second == "reset" || options.has("--force-reset"))
        }
        "rails" | "rake" => {
            (Rule::DropData, has_operand("db:drop db:reset db:purge db:migrate:reset"))
        }
        "docker" | "podman" | "docker-compose" => {
            let volumes = has_operand("down") && options.has("-v --volumes");
            let listed = has_operand("rm rmi")
                && arguments.iter().any(|word| word.text.starts_with("$(docker"));
            (
                Rule::ContainerData,
                second == "prune"
                    || volumes
                    || listed
                    || (first == "volume" && is_one_of("rm remove", second)),
            )
        }
        "kubectl" | "oc" => (
            Rule::CloudDelete,
            has_operand("delete drain") && !has_operand("exec can-i") && !options.has("--dry-run"),
        ),
        "helm" => (Rule::CloudDelete, has_operand("uninstall delete")),
        "terraform" | "tofu" | "pulumi" => {
            let destroys = arguments.iter().any(|word| word.text == "-destroy");
            (Rule::CloudDelete, first == "destroy" || (first == "apply" && destroys))
        }
        "cdk" | "fly" | "flyctl" | "heroku" => {
            (Rule::CloudDelete, has_operand("destroy apps:destroy"))
        }
        "gsutil" | "rclone" => {
            (Rule::CloudDelete, is_one_of("rm rb delete purge", first) && !options.has("--dry-run"))
        }
        "aws" if first == "configure" => (Rule::CredentialFile, is_one_of("set import", second)),
        "aws" => {
            let deletes = second.starts_with("delete-") || second.starts_with("terminate-");
            (Rule::CloudDelete, deletes || is_one_of("rm rb", second) || options.has("--delete"))
        }
        "gcloud" | "az" => (Rule::CloudDelete, has_operand("delete rm")),
        "gh" => (Rule::CloudDelete, is_one_of("repo release", first) && second == "delete"),
        _ => return None,
    };
    applies.then_some(rule)
}

/// `approve`, `spawn` and the like need no rule: the daemon refuses them to an agent.
fn hermes(command: &str, action: &str) -> Option<Rule> {
    match command {
        "config" if is_one_of("set unset edit migrate", action) => Some(Rule::HermesConfig),
        "profile" if is_one_of("use delete rename import", action) => Some(Rule::HermesConfig),
        "sessions" if is_one_of("delete prune", action) => Some(Rule::HermesConfig),
        "setup" | "migrate" => Some(Rule::HermesConfig),
        "daemon" | "gateway" if is_one_of("stop restart install uninstall", action) => {
            Some(Rule::HermesControl)
        }
        "update" => Some(Rule::HermesControl),
        _ => None,
    }
}

fn printed_text(name: &str, arguments: &[Word]) -> Stream {
    let decoration = |word: &&Word| {
        is_one_of("-n -e -E -ne", &word.text) || (name == "printf" && word.text.starts_with("%s"))
    };
    let words: Vec<_> =
        arguments.iter().skip_while(decoration).map(|word| word.text.as_str()).collect();
    let text = words.join(if name == "echo" { " " } else { "\n" }).replace("\\n", "\n");
    // Other escapes can spell anything.
    if text.contains("\\x") || text.contains("\\0") { Stream::Unknown } else { Stream::Text(text) }
}

fn drops_data(code: &str) -> bool {
    code.to_lowercase().split(';').any(|statement| {
        let words = statement.split(|c: char| !c.is_alphanumeric() && c != '_');
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let pair = |first, seconds| {
            words.windows(2).any(|pair| pair[0] == first && is_one_of(seconds, pair[1]))
        };
        pair("drop", "table database schema")
            || (pair("delete", "from") && !words.contains(&"where"))
            || (words.first() == Some(&"update")
                && words.contains(&"set")
                && !words.contains(&"where"))
            || words.first() == Some(&"truncate")
            || words.iter().any(|word| is_one_of("flushall flushdb dropdatabase", word))
    })
}
