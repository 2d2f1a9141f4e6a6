//! Commands that put a package, an image or a release where others fetch it, or withdraw one.

use super::options::Options;
use super::word::{Word, is_one_of};

/// Programs, the words with which their operands start (`*` is any), and their options that take a value.
const PUBLISHERS: &[(&str, &[&str], &str)] = &[
    (
        "npm yarn bun deno jsr lerna changeset vsce",
        &["publish", "unpublish", "npm publish", "workspace * publish", "workspace * npm publish"],
        "-C -F -w --access --cwd --dir --filter --prefix --registry --tag --workspace",
    ),
    ("pnpm", &["publish", "unpublish"], "-C -F --access --dir --filter --prefix --registry --tag"),
    ("cargo", &["publish", "yank"], "-C -Z --color --config"),
    ("flit hatch maturin pdm poetry uv", &["publish", "upload"], "-C --directory --project"),
    ("twine", &["upload"], ""),
    ("gem", &["push", "yank"], ""),
    ("dotnet", &["nuget push"], ""),
    (
        "docker podman helm",
        &["push", "image push", "compose push", "manifest push"],
        "-c -f -H --config --context --file --host",
    ),
    (
        "gh",
        &["release create", "release upload"],
        "-F -R -n -t --notes --notes-file --repo --title",
    ),
];

pub fn publishes(program: &str, arguments: &[Word]) -> bool {
    if let [option, module, rest @ ..] = arguments
        && program.starts_with("python")
        && option.text == "-m"
    {
        return publishes(&module.text, rest);
    }
    if is_one_of("mvn mvnw", program) {
        return arguments.iter().any(|goal| goal.text.split(':').next() == Some("deploy"));
    }
    let Some((_, actions, value_options)) =
        PUBLISHERS.iter().find(|(names, ..)| is_one_of(names, program))
    else {
        return false;
    };
    let options = Options::read(arguments, value_options);
    // As in `cargo +nightly publish`.
    let first = usize::from(options.operand(0).starts_with('+'));
    let is_given = |action: &&str| {
        let fits = |(word, place)| word == "*" || options.operand(place) == word;
        action.split(' ').zip(first..).all(fits)
    };
    let builds_and_pushes = is_one_of("build buildx", options.operand(0)) && options.has("--push");
    let is_dry = options.has("--dry-run") && options.value("--dry-run") != Some("false");
    (actions.iter().any(is_given) || builds_and_pushes) && !is_dry && !options.has("--help")
}
