//! Commands that run other commands: `sudo`, `env`, `xargs`, `find`, shells and interpreters.

use hermes_proto::text::head;

use super::options::Options;
use super::programs;
use super::publishing::publishes;
use super::rules::Rule;
use super::script::{Analyzer, Stream};
use super::word::{Word, is_one_of};

/// A recorded command is cut to this, since each wrapper records it again.
const MAX_RECORD_BYTES: usize = 64 << 10;
const SHELLS: &str = "ash bash dash fish ksh sh zsh";
const INTERPRETERS: &str = "bun deno node perl php python ruby";
/// These programs print shell set-up that is meant for `eval`.
const SHELL_SET_UP: &str = "brew conda dircolors direnv fnm micromamba minikube mise nodenv opam \
    pyenv rbenv ssh-agent";
const DELETES_A_TREE: [&str; 4] = ["rmtree(", "rm_rf", "remove_tree(", "rimraf"];

/// A program, its options that take a value, and how many operands come before its command.
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("! builtin bunx busybox command coproc nohup npx setsid unbuffer { then do else", "", 0),
    ("chroot taskset", "", 1),
    ("env", "-u --unset -C --chdir -S", 0),
    ("exec", "-a", 0),
    ("flock", "-w --timeout -E", 1),
    ("nice ionice", "-n -c --adjustment", 0),
    ("stdbuf", "-i -o -e", 0),
    ("strace time", "-o -e --output --format", 0),
    ("timeout", "-k -s --kill-after --signal", 1),
    ("sudo doas pkexec run0", "-u -g -h -p -C -D -r -t -T -U --user --group", 0),
];

impl Analyzer<'_> {
    /// Examines one simple command, and returns what it prints.
    pub fn run(&mut self, words: &[Word], input: &Stream) -> Stream {
        let Some((program, arguments)) = words.split_first() else { return Stream::Nothing };
        let name = program.name();
        self.record(name, arguments);
        if program.text != name {
            self.record(&program.text, arguments);
        }
        if !program.has_known_name() {
            match &program.source {
                Stream::Download => self.flag(Rule::DownloadToShell),
                // `$(which rm)` names its program.
                Stream::Text(text) if program.text.starts_with(['$', '`']) => {
                    let printed = text.split_whitespace().map(Word::plain);
                    let words: Vec<_> = printed.chain(arguments.iter().cloned()).collect();
                    return self.descend(|analyzer| analyzer.run(&words, input));
                }
                Stream::Local => {}
                _ => self.flag(Rule::ComputedCommand),
            }
            return Stream::Unknown;
        }
        if matches!(arguments, [only] if is_one_of("--help --version", &only.text)) {
            return Stream::Unknown;
        }
        if program.text.contains('/') {
            self.runs_file(program);
        }
        let printed = self.descend(|analyzer| analyzer.dispatch(name, arguments, input));
        let fetched = arguments
            .iter()
            .map(|word| &word.source)
            .chain([input])
            .any(|s| *s == Stream::Download);
        match printed {
            _ if fetched => Stream::Download,
            // As in `ps | grep server | awk …`.
            Stream::Unknown if *input == Stream::Pids => Stream::Pids,
            printed => printed,
        }
    }

    pub fn record(&mut self, program: &str, arguments: &[Word]) {
        let words = [program].into_iter().chain(arguments.iter().map(|word| word.text.as_str()));
        let command = words.collect::<Vec<_>>().join(" ");
        self.analysis.commands.push(head(&command, MAX_RECORD_BYTES).to_owned());
    }

    fn dispatch(&mut self, name: &str, arguments: &[Word], input: &Stream) -> Stream {
        if let Some((_, value_options, skipped)) =
            WRAPPERS.iter().find(|(names, ..)| is_one_of(names, name))
        {
            return self.wrapper(name, Options::leading(arguments, value_options), *skipped, input);
        }
        if publishes(name, arguments) {
            self.flag(Rule::Publish);
        }
        match name {
            "eval" => self.code(arguments, input),
            "watch" => self.code(Options::leading(arguments, "-n --interval").1, input),
            "trap" => self
                .code(arguments.first().filter(|_| arguments.len() > 1).cloned().as_slice(), input),
            "source" | "." => {
                self.sourced = true;
                self.script_file(arguments.first(), input)
            }
            "su" | "runuser" => {
                self.flag(Rule::Sudo);
                match Options::read(arguments, "-c --command").value("-c --command") {
                    Some(script) => self.script(script, input),
                    None => self.script_file(None, input),
                }
            }
            _ if arguments.first().is_some_and(|action| runs_a_program(name, &action.text)) => {
                self.run(Options::leading(&arguments[1..], "--with --python").1, input)
            }
            _ if let Some(command) = in_container(name, arguments) => {
                self.remotely(|analyzer| analyzer.run(command, input))
            }
            "ssh" => self.ssh(arguments, input),
            "xargs" | "parallel" => self.for_each(arguments, input),
            "find" => self.find(arguments),
            "fd" | "fdfind" => {
                let start = arguments
                    .iter()
                    .position(|word| is_one_of("-x -X --exec --exec-batch", &word.text));
                self.run_on_found_files(start.map_or(&[], |start| &arguments[start + 1..]))
            }
            _ if is_one_of(SHELLS, name) => self.shell(arguments, input),
            _ if is_one_of(
                INTERPRETERS,
                name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'),
            ) =>
            {
                self.interpreter(name, arguments, input)
            }
            _ if is_one_of(SHELL_SET_UP, name) => Stream::Local,
            _ => self.program(name, arguments, input),
        }
    }

    fn wrapper(
        &mut self,
        name: &str,
        read: (Options<'_>, &[Word]),
        skipped: usize,
        input: &Stream,
    ) -> Stream {
        let (options, rest) = read;
        let mut command = rest.get(skipped..).unwrap_or_default();
        while command.first().is_some_and(|word| word.text.contains('=') || word.text == "-") {
            command = &command[1..];
        }
        match name {
            "command" if options.has("-v -V") => return located(command),
            "env" if options.has("-S") => {
                return self.script(options.value("-S").unwrap_or_default(), input);
            }
            "env" if let Some(folder) = options.value("-C --chdir") => {
                let there = self.path(folder);
                let here = std::mem::replace(&mut self.cwd, there);
                let printed = self.run(command, input);
                self.cwd = here;
                return printed;
            }
            "flock" if command.first().is_some_and(|word| word.text == "-c") => {
                return self.code(&command[1..], input);
            }
            "sudo" | "doas" | "pkexec" | "run0" => {
                self.flag(Rule::Sudo);
                if command.is_empty() {
                    return self.script_file(None, input);
                }
            }
            _ => {}
        }
        self.run(command, input)
    }

    fn shell(&mut self, arguments: &[Word], input: &Stream) -> Stream {
        let (options, rest) = Options::leading(arguments, "-o -O --rcfile --init-file");
        if options.has("-n") {
            Stream::Nothing
        } else if options.has("-c") {
            self.code(&rest[..rest.len().min(1)], input)
        } else {
            self.script_file(rest.first().filter(|_| !options.has("-s")), input)
        }
    }

    /// Analyses words that are joined and run as a script.
    pub fn code(&mut self, words: &[Word], input: &Stream) -> Stream {
        if words
            .iter()
            .any(|word| word.source == Stream::Download && word.text.starts_with(['$', '`']))
        {
            self.flag(Rule::DownloadToShell);
            return Stream::Unknown;
        }
        self.sourced |= words.iter().any(|word| word.source != Stream::Nothing);
        let script: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
        self.script(&script.join(" "), input)
    }

    /// Analyses a shell that runs this file, or else its input.
    fn script_file(&mut self, file: Option<&Word>, input: &Stream) -> Stream {
        let source = match file.filter(|file| !is_one_of("- /dev/stdin", &file.text)) {
            Some(file) if file.text.starts_with("<(") => &file.source,
            Some(file) => return self.runs_file(file),
            None => input,
        };
        match source {
            Stream::Text(script) => return self.script(script, &Stream::Nothing),
            Stream::Download => self.flag(Rule::DownloadToShell),
            Stream::Unknown | Stream::Pids => self.flag(Rule::ComputedCommand),
            Stream::Nothing | Stream::Local => {}
        }
        Stream::Unknown
    }

    fn runs_file(&mut self, file: &Word) -> Stream {
        let fetched = self.downloads.iter().any(|name| name == file.name());
        if fetched || (file.text.starts_with("<(") && file.source == Stream::Download) {
            self.flag(Rule::DownloadToShell);
        }
        Stream::Unknown
    }

    fn interpreter(&mut self, name: &str, arguments: &[Word], input: &Stream) -> Stream {
        let (options, rest) = Options::leading(arguments, "-c -e -E -m -M -r -I -W -X --eval");
        if is_one_of("perl ruby", name) && options.has("-i") {
            rest.iter().for_each(|file| self.writes(file));
        }
        let inline = options.value("-c -e -E -r --eval");
        let file = rest.first().filter(|file| file.text != "-");
        let code = match (inline, file, input) {
            (Some(code), ..) => code,
            _ if options.has("-m") => "",
            (None, Some(file), _) => return self.runs_file(file),
            (None, None, Stream::Text(code)) => code,
            (None, None, Stream::Download) => {
                self.flag(Rule::DownloadToShell);
                ""
            }
            _ => "",
        };
        let node_style = code.contains("rmSync(") && code.contains("recursive");
        if node_style || DELETES_A_TREE.iter().any(|call| code.contains(call)) {
            self.flag(Rule::RecursiveDelete);
        }
        if code.starts_with("$(") && arguments.iter().any(|word| word.source == Stream::Download) {
            self.flag(Rule::DownloadToShell);
        }
        Stream::Unknown
    }

    fn ssh(&mut self, arguments: &[Word], input: &Stream) -> Stream {
        const VALUE_OPTIONS: &str =
            "-b -B -c -D -e -E -F -i -I -J -l -L -m -o -O -p -Q -R -S -w -W";
        let after_host = Options::leading(arguments, VALUE_OPTIONS).1.get(1..).unwrap_or_default();
        let command = Options::leading(after_host, VALUE_OPTIONS).1;
        self.remotely(|analyzer| match command {
            [] => analyzer.script_file(None, input),
            command => analyzer.code(command, input),
        })
    }

    /// Examines what runs on another machine, or in a container.
    fn remotely(&mut self, analyze: impl FnOnce(&mut Self) -> Stream) -> Stream {
        let outer = (std::mem::replace(&mut self.remote, true), self.cwd.take());
        let printed = analyze(self);
        (self.remote, self.cwd) = outer;
        printed
    }

    fn for_each(&mut self, arguments: &[Word], input: &Stream) -> Stream {
        let value_options = "-a -d -E -I -j -L -n -P -s --max-args --max-procs --delimiter --jobs";
        let command = Options::leading(arguments, value_options).1;
        if *input != Stream::Nothing && command.first().is_some_and(|word| word.name() == "kill") {
            self.flag(Rule::KillByName);
        }
        self.run_on_found_files(command)
    }

    fn find(&mut self, arguments: &[Word]) -> Stream {
        let starts_command = |word: &Word| is_one_of("-exec -execdir -ok -okdir", &word.text);
        let roots = arguments.iter().take_while(|word| !word.text.starts_with(['-', '(', '!']));
        let own = self.are_own(roots) && arguments.iter().all(|word| word.text != "-follow");
        for clause in arguments.split(|word| is_one_of("; +", &word.text)) {
            let start = clause.iter().position(starts_command).unwrap_or(clause.len());
            if !own && clause[..start].iter().any(|word| word.text == "-delete") {
                self.flag(Rule::BulkDelete);
            }
            self.run_on_found_files(clause.get(start + 1..).unwrap_or_default());
        }
        if let [root, only] = arguments
            && only.text == "-delete"
        {
            self.deletes_tree(root);
        }
        Stream::Unknown
    }

    /// Analyses a command that is run on whatever files a search finds.
    fn run_on_found_files(&mut self, command: &[Word]) -> Stream {
        let known = self.analysis.commands.len();
        self.run(command, &Stream::Nothing);
        let deletes =
            |command: &String| programs::deletes(command.split(' ').next().unwrap_or_default());
        if self.analysis.commands[known..].iter().any(deletes) {
            self.flag(Rule::BulkDelete);
        }
        Stream::Unknown
    }
}

/// Whether a package manager's action takes a program, and not one of the project's scripts.
fn runs_a_program(manager: &str, action: &str) -> bool {
    match manager {
        "bundle" | "pipenv" | "poetry" | "uv" => is_one_of("exec run", action),
        "npm" | "pnpm" | "yarn" => is_one_of("exec dlx", action),
        _ => false,
    }
}

/// The command of a `docker exec`, `docker compose exec` or `kubectl exec`.
fn in_container<'a>(name: &str, arguments: &'a [Word]) -> Option<&'a [Word]> {
    const VALUE_OPTIONS: &str =
        "-c -e -n -u -w --container --env --env-file --index --namespace --user --workdir";
    if !is_one_of("docker docker-compose kubectl oc podman", name) {
        return None;
    }
    let action =
        |words: &'a [Word]| Options::leading(words, programs::valued_options(name)).1.split_first();
    let (first, rest) = action(arguments)?;
    let (first, rest) = if first.text == "container" || first.text == "compose" {
        action(rest)?
    } else {
        (first, rest)
    };
    let (_container, rest) = Options::leading(rest, VALUE_OPTIONS).1.split_first()?;
    (first.text == "exec").then(|| Options::leading(rest, VALUE_OPTIONS).1)
}

/// What `which` prints: the program, by a name that is as good as its path.
pub fn located(names: &[Word]) -> Stream {
    match names {
        [name] if name.known_from == 0 => Stream::Text(name.text.clone()),
        _ => Stream::Unknown,
    }
}
