//! Commands that read, delete, move and write files.

use std::path::{Path, PathBuf};

use hermes_home::normalize;

use super::options::Options;
use super::protected_paths::is_disk;
use super::rules::Rule;
use super::script::Analyzer;
use super::targets::WriteEffect;
use super::word::{Word, is_one_of};

const WIPES: &str = "it would wipe the root, a system folder or a home directory";
const WIPES_BY_MISTAKE: &str =
    "a variable in it is not set, so it would wipe the root, a system folder or a home directory";
/// These programs print the files that they are given.
const READERS: &str =
    "base64 cat cut diff head hexdump less more nl od sort strings tac tail uniq xxd";
/// These do too, but their first operand is a pattern or a program.
const FILTERS: &str = "awk egrep fgrep gawk grep jq rg sed yq";

impl Analyzer<'_> {
    pub fn note_files_read(&mut self, name: &str, arguments: &[Word]) {
        if is_one_of(READERS, name) {
            Options::read(arguments, value_options(name))
                .operands
                .iter()
                .for_each(|it| self.note_read(&it.text));
        } else if is_one_of(FILTERS, name) {
            let options = Options::read(arguments, value_options(name));
            // For `jq` and `yq`, `-e` is a switch.
            let has_program = options.value("-e -f --file --regexp --expression").is_some();
            options.values("-f --file").for_each(|file| self.note_read(file));
            let skipped = usize::from(!has_program);
            options.operands.iter().skip(skipped).for_each(|it| self.note_read(&it.text));
        }
    }

    pub fn note_read(&mut self, file: &str) {
        let path = self.path(file).filter(|_| !self.remote);
        self.analysis.reads.extend(path);
    }

    pub fn file_program(&mut self, name: &str, arguments: &[Word]) {
        let read = |value_options| Options::read(arguments, value_options);
        match name {
            "cd" | "pushd" | "popd" => {
                self.cwd = match read("").operands.first() {
                    None if name == "cd" => self.context.protected.user_homes.first().cloned(),
                    Some(to) if to.known_from == 0 && to.text != "-" => self.path(&to.text),
                    _ => None,
                };
            }
            "rm" | "unlink" | "rmdir" | "shred" | "rimraf" => {
                let options = read("");
                if name == "shred" {
                    self.flag(Rule::Shred);
                }
                let recursive = name == "rimraf" || options.has("-r -R --recursive");
                let own = self.are_own(options.operands.iter().copied());
                if recursive && !own {
                    self.flag(Rule::RecursiveDelete);
                }
                for target in options.operands {
                    self.removes(target, WriteEffect::Delete);
                    if recursive {
                        self.deletes_tree(target);
                    } else if !own && name != "rmdir" && is_one_of("* ** *.*", target.name()) {
                        self.flag(Rule::BulkDelete);
                    }
                }
            }
            "cp" | "mv" | "install" | "ln" | "rsync" | "scp" => self.copy(name, arguments),
            "tee" | "touch" | "truncate" | "mkdir" | "sponge" => {
                let options = read("-s -r -d -m --size");
                let keeps = is_one_of("touch mkdir", name) || options.has("-a --append");
                let effect = if keeps { WriteEffect::Touch } else { WriteEffect::Overwrite };
                options
                    .operands
                    .into_iter()
                    .for_each(|file| self.changes(&file.text, effect.clone()));
            }
            "sed" => {
                let options = read("-e -f --expression --file");
                let files =
                    options.operands.iter().skip(usize::from(!options.has("-e -f --expression")));
                files.filter(|_| options.has("-i --in-place")).for_each(|file| self.writes(file));
            }
            "yq" | "awk" | "gawk" => {
                let in_place =
                    arguments.iter().any(|word| is_one_of("inplace --inplace", &word.text));
                let options = read("");
                let edits = in_place || (name == "yq" && options.has("-i"));
                options
                    .operands
                    .last()
                    .filter(|_| edits)
                    .into_iter()
                    .for_each(|file| self.writes(file));
            }
            "sort" => {
                self.writes_path(read("-o --output").value("-o --output").unwrap_or_default())
            }
            "patch" => self.writes_path(read("-p -i -d -o").operand(0)),
            "dd" => {
                let outputs = arguments.iter().filter_map(|word| word.text.strip_prefix("of="));
                outputs.for_each(|file| self.writes_path(file));
            }
            "chmod" | "chown" | "chgrp" => {
                let options = read("");
                if name == "chmod" && is_world_writable(options.operand(0)) {
                    self.flag(Rule::WorldWritable);
                } else if name != "chmod" && options.has("-R --recursive") {
                    self.flag(Rule::RecursiveChown);
                }
                // A mode such as `-x` reads as an option.
                let skipped = usize::from(options.operands.len() > 1);
                options
                    .operands
                    .into_iter()
                    .skip(skipped)
                    .for_each(|file| self.removes(file, WriteEffect::Touch));
            }
            "tar" => {
                let options = read("-C -f --directory --file");
                let extracts = options.has("-x --extract") || options.operand(0).starts_with('x');
                self.writes_path(
                    options.value("-C --directory").filter(|_| extracts).unwrap_or_default(),
                );
            }
            "unzip" => self.writes_path(read("-d").value("-d").unwrap_or_default()),
            "ssh-keygen" => {
                let options = read("-f -F -R -t -b -C -N");
                if !options.has("-l -y -F") {
                    match options.value("-f") {
                        Some(file) => self.writes_path(file),
                        None => self.flag(Rule::CredentialFile),
                    }
                }
            }
            _ => {}
        }
    }

    fn copy(&mut self, name: &str, arguments: &[Word]) {
        let value_options = match name {
            "rsync" | "scp" => "-e -i -F --exclude --include",
            "install" => "-t -m -o -g --target-directory",
            _ => "-t --target-directory",
        };
        let options = Options::read(arguments, value_options);
        self.paths_may_mislead |=
            name == "ln" || (name == "cp" && options.has("-s --symbolic-link"));
        let deletes = arguments.iter().any(|word| word.text.starts_with("--del"));
        if name == "rsync" && options.has("-n --dry-run") {
            return;
        } else if name == "rsync" && deletes {
            self.flag(Rule::BulkDelete);
        }
        let into =
            options.value("-t --target-directory").filter(|_| value_options.starts_with("-t"));
        let (destination, sources) = match (into, options.operands.split_last()) {
            (Some(folder), _) => (folder, &options.operands[..]),
            (None, Some((last, sources))) if !sources.is_empty() => (last.text.as_str(), sources),
            _ => return,
        };
        self.writes_path(destination);
        for source in sources {
            self.note_read(&source.text);
            self.writes_path(&format!("{destination}/{}", source.name()));
            if name == "mv" {
                self.removes(source, WriteEffect::Move);
            } else if let Some(folder) = self.path(&source.text) {
                // With `a/.`, `-T` or rsync's `a/`, the files go into the destination itself.
                let into = [format!("{destination}/{}", source.name()), destination.into()];
                let merges = source.text.ends_with(['.', '/']) || options.has("-T");
                for into in into.iter().take(1 + usize::from(merges)) {
                    self.note_write(into, WriteEffect::CopyFrom(folder.clone()));
                }
            }
        }
    }

    pub fn deletes_tree(&mut self, target: &Word) {
        let critical = |text: &str| {
            self.path(text).is_some_and(|path| self.context.protected.is_critical(&path))
        };
        // `$HOME` is refused whatever the script has set it to.
        let home = is_one_of("$HOME ${HOME}", target.text.trim_end_matches(['/', '*']));
        if home || critical(&target.text) {
            self.refuse(WIPES);
        } else if target.if_unset.as_deref().is_some_and(critical) {
            self.refuse(WIPES_BY_MISTAKE);
        }
    }

    pub fn writes(&mut self, file: &Word) {
        self.writes_path(&file.text);
    }

    pub fn writes_path(&mut self, file: &str) {
        self.changes(file, WriteEffect::Overwrite);
    }

    fn note_write(&mut self, file: &str, effect: WriteEffect) {
        let path = self.path(file).filter(|path| !self.remote && !path.starts_with("/dev"));
        self.analysis.writes.extend(path.map(|path| (effect, path)));
    }

    pub fn changes(&mut self, file: &str, effect: WriteEffect) {
        let follows = !matches!(effect, WriteEffect::Delete | WriteEffect::Move);
        self.note_write(file, effect);
        let Some(path) = self.path(file) else { return };
        if is_disk(&path) {
            self.refuse("it would write to a raw disk");
        } else if self.is_outside_worktree(&path, follows) {
            self.refuse("it would change the user's own tree, and you work in a worktree");
        } else if let Some(rule) = self.context.protected.rule_for_writing(&path) {
            self.flag(rule);
        }
    }

    fn removes(&mut self, file: &Word, effect: WriteEffect) {
        self.changes(&file.text, effect);
        if let Some(rule) =
            self.path(&file.text).and_then(|path| self.context.protected.rule_for_removing(&path))
        {
            self.flag(rule);
        }
    }

    /// Makes a path absolute, unless it is not known in which folder the path starts.
    pub fn path(&self, text: &str) -> Option<PathBuf> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let protected = &self.context.protected;
        let path = match first.trim_matches(['{', '}']).replace("${", "$").as_str() {
            _ if text.is_empty() => return None,
            "" => Path::new(text).to_owned(),
            "$HOME" => protected.user_homes.first()?.join(rest),
            "$HERMES_HOME" => protected.hermes.join(rest),
            first if first.starts_with(['$', '`', '<', '>', '~']) => return None,
            _ => self.cwd.as_ref()?.join(text),
        };
        path.is_absolute().then(|| normalize(&path))
    }
}

/// The options of a reader or a filter that take a value.
fn value_options(program: &str) -> &'static str {
    match program {
        "grep" | "egrep" | "fgrep" => {
            "-A -B -C -D -d -e -f -m --after-context --before-context --context --exclude \
             --exclude-dir --file --include --max-count --regexp"
        }
        "rg" => {
            "-A -B -C -E -M -T -d -e -f -g -j -m -r -t --after-context --before-context --context \
             --file --glob --iglob --max-count --max-depth --regexp --replace --sort --type \
             --type-not"
        }
        "sed" => "-e -f --expression --file",
        "awk" | "gawk" => "-F -e -f -v --assign --field-separator --file",
        "jq" | "yq" => "-f --indent",
        "head" | "tail" => "-c -n --bytes --lines",
        "cut" => "-b -c -d -f --delimiter --fields",
        "diff" => "-C -I -U -x --exclude --label",
        "sort" => "-S -T -k -o -t --key --output",
        _ => "",
    }
}

fn is_world_writable(mode: &str) -> bool {
    let symbolic = |clause: &str| {
        clause
            .split_once(['+', '='])
            .is_some_and(|(who, what)| who.contains(['o', 'a']) && what.contains('w'))
    };
    u32::from_str_radix(mode, 8)
        .map_or_else(|_| mode.split(',').any(symbolic), |mode| mode & 0o2 != 0)
}
